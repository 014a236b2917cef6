# Rewrites a page of the manual as Markdown that go-md2man turns into a man page for 80 columns.
#
#     awk -v name=cupjd -v section=8 -v summary=TEXT -v version=1.0 \
#         -v pages='cupjd=cupjd(8) library=libcupj(3)' -f man.awk cupjd.md
#
# A table becomes a list, a link names its page, and a long line of code is folded.

BEGIN {
    CODE_COLUMNS = 64 # what man's margins leave of 80
    count = split(pages, pairs, " ")
    for (i = 1; i <= count; i++) {
        split(pairs[i], pair, "=")
        man_page[pair[1]] = substr(pair[2], 1, index(pair[2], "(") - 1)
        if (pair[2] != name "(" section ")")
            others = others (others ? ", " : "") pair[2]
    }
    printf "%% \"%s\" \"%s\" \"\" \"cupj %s\"\n\n", name, section, version
    printf "# NAME\n%s - %s\n\n# DESCRIPTION\n", name, summary
}

function trimmed(text) {
    gsub(/^ +| +$/, "", text)
    return text
}

# What follows a link's words, to say where it leads.
function pointer(target) {
    if (target ~ /^#/)
        return ""
    if (sub(/\.md(#.*)?$/, "", target) && target in man_page)
        return " (man " man_page[target] ")"
    return target ~ /\// ? " (" target ")" : " (manual: " target ")"
}

function without_links(text,    done, parts) {
    while (match(text, /\[[^][]+\]\([^() ]+\)/)) {
        done = done substr(text, 1, RSTART - 1)
        split(substr(text, RSTART + 1, RLENGTH - 2), parts, /\]\(/)
        text = substr(text, RSTART + RLENGTH)
        done = done parts[1] pointer(parts[2])
    }
    return done text
}

# A link can span lines, so a paragraph is handled whole.
function end_paragraph() {
    printf "%s", without_links(paragraph)
    paragraph = ""
}

function split_row(row, cells,    count, i) {
    gsub(/^\||\| *$/, "", row)
    gsub(/\\\|/, SUBSEP, row)
    count = split(row, cells, "|")
    for (i = 1; i <= count; i++) {
        gsub(SUBSEP, "|", cells[i])
        cells[i] = without_links(trimmed(cells[i]))
    }
    return count
}

# The first cell is the term. If several follow, each has a line that starts with its heading.
function print_row(row,    cells, count, i, lead) {
    count = split_row(row, cells)
    print cells[1]
    lead = ": "
    for (i = 2; i <= count; i++) {
        if (cells[i] == "")
            continue
        print lead (count > 2 ? "*" headings[i] ":* " : "") cells[i]
        lead = "LINE-BREAK\n"
    }
    print ""
}

# Where to cut a long line: after its last blank that fits, or else after its last comma. JSON is cut
# at commas alone, as its blanks are in strings.
function cut_of(line, room,    head) {
    head = substr(line, 1, room)
    if (language != "json" && match(head, /.*[^ ] /) && RLENGTH > room / 3)
        return RLENGTH
    return match(head, /.*,/) ? RLENGTH : room
}

# A folded shell command still works: its comment goes above it, and its lines end in a backslash.
# In single quotes that would be text, and the JSON that they hold takes a plain line break.
function print_code(line,    margin, cut, head, quotes, comment) {
    match(line, /^ */)
    margin = substr(line, 1, RLENGTH > 12 ? 12 : RLENGTH) "    "
    if (language == "sh" && length(line) > CODE_COLUMNS && match(line, /[^ ] +# /)) {
        comment = trimmed(substr(line, RSTART + 1))
        line = substr(line, 1, RSTART)
        print_code(comment)
    }
    comment = language == "sh" && line ~ /^ *#/
    while (length(line) > CODE_COLUMNS) {
        cut = cut_of(line, CODE_COLUMNS - 2)
        head = substr(line, 1, cut)
        quotes += gsub(/'/, "'", head)
        print head (language == "sh" && !comment && quotes % 2 == 0 ? "\\" : "")
        line = (comment ? "# " : margin) trimmed(substr(line, cut + 1))
    }
    print line
}

NR == 1 { next }

/^ *```/ {
    end_paragraph()
    in_code = !in_code
    language = substr(trimmed($0), 4)
    print
    next
}

in_code { print_code($0); next }

/^\|/ {
    end_paragraph()
    if (++row == 1) {
        columns = split_row($0, headings)
        if (columns == 2)
            print "*" headings[1] " / " headings[2] "*\n"
        else
            print "*" headings[1] "*\n"
    } else if (row > 2) {
        print_row($0)
    }
    next
}

{
    row = 0
    sub(/^##/, "#")
    paragraph = paragraph $0 "\n"
}

END {
    end_paragraph()
    print "\n# SEE ALSO\n" others "\n"
    print "The whole manual is in share/doc/cupj. \"manual: NAME\" above means its page of that name."
}
