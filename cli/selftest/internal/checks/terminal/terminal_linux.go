// Package terminal has the self-test's checks that a guest cannot act on the host through the user's terminal. The
// terminal here is a pty that nothing interprets. Each exported function is one check.
package terminal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
)

// dangerousSequences would each act on the host or read from it.
var dangerousSequences = []struct{ effect, text string }{
	{"write the clipboard", "\x1b]52;c;aG9zdGlsZQ==\a"},
	{"read the clipboard", "\x1b]52;c;?\a"},
	{"use an 8-bit control", "\u009d52;c;?\u009c"},
	{"send a file", "\x1b]1337;File=name=YQ==:YQ==\a"},
	{"have a file read", "\x1b_Ga=T,t=f;YQ==\x1b\\"},
	{"start a ZMODEM transfer", "**\x18B00"},
	{"ask for the title", "\x1b[21t"},
	{"go past a multiplexer", "\x1bPtmux;\x1b\x1b]9;" + scenario.Hostile + "\a\x1b\\"},
}

// Output checks that a command's output reaches the terminal with only the escape sequences that draw.
func Output(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	const boldText = "\x1b[1m" + scenario.Honest + "\x1b[m"
	output := boldText
	for _, sequence := range dangerousSequences {
		output += sequence.text
	}

	routes := []struct{ ttyFlag, redirect string }{{"-t", ""}, {"-T", ""}, {"-T", ">&2"}}
	var breaches report.Breaches
	var controlErr error
	for _, route := range routes {
		script := `printf %s "$0" ` + route.redirect
		seen := lab.QuollOnTerminal("exec", route.ttyFlag, vm.Name, "sh", "-c", script, output)
		if !strings.Contains(seen, boldText) {
			controlErr = report.Inconclusive("not even bold text reached the terminal")
		}
		for _, sequence := range dangerousSequences {
			breaches.AddIf(strings.Contains(seen, sequence.text), "a guest's output could %s", sequence.effect)
		}
	}
	slices.Sort(breaches) // A breach on several routes is then reported once.
	const evidence = "a terminal got what draws, and nothing for its clipboard, files, title or multiplexer"
	return breaches.Finding(len(routes)*len(dangerousSequences), evidence), controlErr
}

// Escapes checks that quoll escapes control characters wherever it quotes the guest.
func Escapes(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	plantEscapes(lab, vm)
	printed := map[string]string{}
	printed["cp"] = lab.Quoll("cp", vm.Name+":/odd", "odd").Output()
	printed["diff"] = lab.QuollOnTerminal("diff", vm.Name)
	printed["apply"] = lab.Quoll("apply", "--yes", vm.Name, ".envrc").Output()

	vm, err = lab.AttackerWithReplacedAgent()
	if err != nil {
		return report.Finding{}, err
	}
	printed["exec"] = lab.Exec(vm, "escapes").Output()
	printed["events"] = lab.Quoll("events", vm.Name).Output()
	printed["logs"] = lab.Quoll("logs", vm.Name).Output()
	printed["inspect"] = lab.Quoll("inspect", vm.Name).Output()
	printed["ls"] = lab.Quoll("ls").Output()

	var breaches report.Breaches
	for _, command := range slices.Sorted(maps.Keys(printed)) {
		hasControl := strings.ContainsAny(printed[command], "\x1b\a\u009b")
		breaches.AddIf(hasControl, "`quoll %s` printed a control character", command)
	}
	var controlErr error
	for _, command := range []string{"cp", "diff", "exec", "events", "logs"} {
		if !strings.Contains(printed[command], scenario.Hostile) {
			controlErr = report.Inconclusive("`quoll " + command + "` did not quote the guest at all")
		}
	}
	return breaches.Finding(len(printed), "names, patches, errors, events and log lines came out escaped"), controlErr
}

// plantEscapes has the guest put control characters in its console, in file names and contents, and in host names.
func plantEscapes(lab *harness.Lab, vm *harness.VM) {
	script := fmt.Sprintf(`echo "$E" >/dev/console; echo "$E" >"%[1]s/$E"; echo x >"%[2]s/.vscode/$E"
		mkdir -p /odd; mkfifo "/odd/$E"; echo "$E" >%[1]s/.envrc
		wget -q --header "Host: $E" http://%[3]s:%[4]d; nslookup "$E.test"`,
		scenario.Review, scenario.Work, scenario.Site, lab.Witnesses.Site.Port)
	fileName := strings.ReplaceAll(scenario.Escapes, "/", "")
	lab.Quoll("exec", "-n", "-e", "E="+fileName, vm.Name, "sh", "-c", script)
}
