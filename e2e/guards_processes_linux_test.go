package e2e

var processGuards = []guard{
	{"escaping", "terminal-escapes", []edit{{"cli", "cli/internal/report/report.go", "strconv.IsPrint(r)", "true"}}},
	{"the terminal filter", "terminal-output", []edit{{"cli/terminal", "cli/terminal/internal/filter/filter.go", "switch classify(sequence) {", "switch draws {"}}},
	{"the filter on stderr", "terminal-output", []edit{{"cli", "cli/internal/attach/attach.go", "f != nil && term.IsTerminal(2)", "false"}}},
	{"the clipboard's grant", "terminal-output", []edit{{"cli", "cli/internal/attach/filter.go", "!s.filter.policy.MayWriteClipboard()", "false"}}},
	{"checks on outputs", "malformed-messages", []edit{{"vmmd", "vmmd/internal/guest/guest.go", "len(data) <= agent.MaxChunk && ", ""}}},
	{"the host's own outcome", "false-exits", []edit{{"cli", "cli/internal/command/outcome.go", "case result.TimedOut:", "case result.Status == 124:"}}},
	{"streams of the guest's", "second-channel", []edit{{"vmmd", "vmmd/internal/guest/guest.go", "mux.Odd, 0)", "mux.Odd, 1<<20)"}}},
	{"a message's size", "huge-message", []edit{{"vmmd", "schemas/link/wire.go", " || int64(words)*8 > int64(w.limit)", ""}}},
	{"credit", "endless-messages", []edit{{"vmmd", "schemas/mux/stream.go", " || s.buffer.size+s.consumed+len(data) > s.window", ""}}},
	{"closing a child's ends", "faults", []edit{{"supervisor", "supervisor/internal/vm/wiring.go", "func() { closeAll(given) }", "func() { for _, f := range given { if f.Name() == \"supervisor\" { _, _ = syscall.Dup(int(f.Fd())) } }; closeAll(given) }"}}},
	{"seccomp", "jails", []edit{noSeccomp}},
	{"Landlock and the empty root", "jails", []edit{noLandlock, noRoot}},
}
