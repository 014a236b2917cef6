#include "client/cli/command.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/print.h"

static bool is_flag(const char *word)
{
    return word[0] == '-' && word[1];
}

/* Adds the flag that `*words` starts with, as flag_set_take() reads it. Complains on failure. */
static bool take_flag(struct arguments *arguments, char ***words, const struct flag_set *known)
{
    struct argument taken = flag_set_take(known, words);
    const struct flag *flag = taken.flag;
    if (!flag)
        return complain("unknown flag %s", **words);
    if (!taken.value[0])
        return complain("%s needs a value: %s %s", flag->name, flag->name, flag->value);
    arguments->flags[arguments->flag_count++] = taken;
    return true;
}

const char *arguments_value(const struct arguments *arguments, const struct flag *flag)
{
    for (size_t i = arguments->flag_count; i-- > 0;)
        if (arguments->flags[i].flag == flag)
            return arguments->flags[i].value;
    return NULL;
}

static const struct command *const commands[] = {
    &build_command,  &run_command,   &warm_command,    &export_command,
    &import_command, &stats_command, &devices_command, &inspect_command,
    &doctor_command, &clear_command, &start_command,   &stop_command,
};

enum {
    FLAG_SOCKET,
    FLAG_HELP,
    FLAG_VERSION
};

static const struct flag common_flags[] = {
    [FLAG_SOCKET] = {"--socket", "PATH",
                     "default: $CUPJ_SOCKET, else the system's, else a private daemon's"},
    [FLAG_HELP] = {"--help", NULL, "show the help, also of a command"},
    [FLAG_VERSION] = {"--version", NULL, "show the version"},
    {0},
};

static void print_flags(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++)
        print_help_row(flag->name, flag->value, flag->help);
}

static void print_overview(void)
{
    print(stdout, "usage: cupj-client [--socket PATH] COMMAND [ARGUMENT...]\n\n"
                  "Builds CUDA code through this node's cupjd.\n\nCommands:\n");
    for (size_t i = 0; i < COUNT(commands); i++)
        print_help_row(commands[i]->name, commands[i]->operands, commands[i]->summary);
    print(stdout, "\nFlags:\n");
    print_flags(common_flags);
    print(stdout,
          "\nExit status: 0 done; 1 the code did not compile or link; 2 bad usage or request;\n"
          "3 no daemon, or the service failed.\n");
}

static void print_command_help(const struct command *command)
{
    print(stdout, "usage: cupj-client %s [FLAG...]", command->name);
    if (command->operands)
        print(stdout, " %s", command->operands);
    if (command->rest)
        print(stdout, " [-- %s]", command->rest);
    print(stdout, "\n\n%s\n\nFlags:\n", command->summary);
    print_flags(command->flags);
    print_flags(common_flags);
    if (command->more_help)
        command->more_help();
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

static bool parse(char **words, struct arguments *arguments, const struct command **command)
{
    struct flag_set known = {0};
    flag_set_add_table(&known, common_flags);
    while (*words && strcmp(*words, "--") != 0) {
        if (is_flag(*words)) {
            if (!take_flag(arguments, &words, &known))
                return false;
        } else if (*command) {
            arguments->operands[arguments->operand_count++] = *words++;
        } else {
            *command = find_command(*words);
            if (!*command)
                return complain("unknown command %s", *words);
            flag_set_add_table(&known, (*command)->flags);
            words++;
        }
    }
    arguments->rest = *words ? words + 1 : words;
    return true;
}

static bool check_usage(const struct command *command, const struct arguments *arguments)
{
    if (arguments->operand_count < command->least_operands)
        return complain("%s needs %s", command->name, command->operands);
    if (arguments->operand_count > command->most_operands)
        return complain("unexpected argument %s", arguments->operands[command->most_operands]);
    if (arguments->rest[0] && !command->rest)
        return complain("unexpected argument %s", arguments->rest[0]);
    return true;
}

static enum exit_status dispatch(char **words, struct arguments *arguments)
{
    const struct command *command = NULL;
    bool parsed = parse(words, arguments, &command);
    if (parsed && arguments_value(arguments, &common_flags[FLAG_VERSION])) {
        print(stdout, "cupj-client %s\n", cupj_version());
        return EXIT_DONE;
    }
    if (parsed && arguments_value(arguments, &common_flags[FLAG_HELP])) {
        if (command)
            print_command_help(command);
        else
            print_overview();
        return EXIT_DONE;
    }
    if (parsed && !command)
        complain("no command is given");
    if (!parsed || !command || !check_usage(command, arguments)) {
        print(stderr, "hint: see `cupj-client %s%s--help`\n", command ? command->name : "",
              command ? " " : "");
        return EXIT_USAGE;
    }
    struct session session = session_open(arguments_value(arguments, &common_flags[FLAG_SOCKET]));
    enum exit_status status = command->run(&session, arguments);
    cupj_client_free(session.client);
    return status;
}

/* Otherwise a file opened later could take a closed stream's number, and be printed into. */
static void occupy_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

int main(int argc, char **argv)
{
    occupy_standard_streams();
    size_t room = (size_t)argc + 1;
    struct arguments arguments = {.flags = needed(calloc(room, sizeof(struct argument))),
                                  .operands = needed(calloc(room, sizeof(char *)))};
    enum exit_status status = dispatch(argv + (argc > 0), &arguments);
    free(arguments.flags);
    free((void *)arguments.operands);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_DONE) {
        complain("cannot write to standard output: %m");
        status = EXIT_USAGE;
    }
    return (int)status;
}
