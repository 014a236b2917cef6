// Links PTX modules, and builds a kernel that launches a kernel, over the bare socket. Java 16 or later.
//
//     java SocketClient.java FOLDER
//
// With JCuda, pass either image to cuModuleLoadData. There is no cuLinkCreate, no JITOptions and no path
// to libcudadevrt.a to get right.

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.StringJoiner;

public class SocketClient {
    static final String HEAD = ".version 8.0\n.target sm_75\n.address_size 64\n";

    static final String KERNEL = HEAD + """
        .extern .func (.param .b32 result) twice(.param .b32 value);
        .visible .entry answer(.param .u64 out) {
            .reg .b32 %r;
            .reg .b64 %p;
            .param .b32 argument;
            .param .b32 returned;
            st.param.b32 [argument], 21;
            call.uni (returned), twice, (argument);
            ld.param.b32 %r, [returned];
            ld.param.u64 %p, [out];
            st.u32 [%p], %r;
            ret;
        }
        """;

    static final String FUNCTION = HEAD + """
        .visible .func (.param .b32 result) twice(.param .b32 value) {
            .reg .b32 %r;
            ld.param.b32 %r, [value];
            add.s32 %r, %r, %r;
            st.param.b32 [result], %r;
            ret;
        }
        """;

    static final String NESTED = """
        __global__ void child(float *out, int parent) {
            out[8 * parent + threadIdx.x] = parent + 0.1f * threadIdx.x;
        }
        extern "C" __global__ void parent(float *out) { child<<<1, 8>>>(out, threadIdx.x); }
        """;

    /** Returns one cubin for all the inputs. The daemon tells PTX from source by itself. */
    static byte[] build(String... inputs) throws IOException {
        var request = new StringJoiner(",", "{\"op\":\"build\",\"arch\":\"sm_90\",\"inputs\":[", "]}\n");
        for (String input : inputs) {
            String encoded = Base64.getEncoder().encodeToString(input.getBytes(UTF_8));
            request.add("{\"data\":{\"base64\":\"" + encoded + "\"}}");
        }
        String path = System.getenv().getOrDefault("CUPJ_SOCKET", "/run/cupj/cupj.sock");
        try (var channel = SocketChannel.open(UnixDomainSocketAddress.of(path))) {
            channel.write(ByteBuffer.wrap(request.toString().getBytes(UTF_8)));
            String reply = new BufferedReader(Channels.newReader(channel, UTF_8)).readLine();
            // A real program would use its JSON library. Inside a string, these quotes would be escaped.
            String marker = "\"data\":{\"base64\":\"";
            if (reply == null || !reply.contains(marker)) {
                throw new IOException("the build failed: " + reply);
            }
            int start = reply.indexOf(marker) + marker.length();
            return Base64.getDecoder().decode(reply.substring(start, reply.indexOf('"', start)));
        }
    }

    public static void main(String[] arguments) throws IOException {
        Path folder = Path.of(arguments.length > 0 ? arguments[0] : ".");
        System.out.println(Files.write(folder.resolve("linked.cubin"), build(KERNEL, FUNCTION)));
        System.out.println(Files.write(folder.resolve("nested.cubin"), build(NESTED)));
    }
}
