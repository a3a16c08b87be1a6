package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// leastTries is how many must work without a jail for the jails' silence to count.
const leastTries = 25

// jails has quoll-escape make its tries. The quoll command has put the jails that are in force on our stdin.
func (l *lab) jails() (finding, error) {
	l.dismiss()
	cmd := exec.Command(filepath.Join(l.prefix, "libexec/quoll/quoll-escape"))
	var stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = []string{"TMPDIR=" + l.folder}, os.Stdin, &stderr, &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	printed, err := cmd.Output()
	var findings []struct {
		Jail              string
		Succeeded, Failed []string
	}
	if err := cmp.Or(err, json.Unmarshal(printed, &findings)); err != nil {
		return finding{}, fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String()))
	}
	control, attempts := findings[0], 0
	var signs []string
	for _, f := range findings[1:] {
		tried := len(f.Succeeded) + len(slices.DeleteFunc(f.Failed, func(try string) bool { return slices.Contains(control.Failed, try) }))
		row := verdict(tried, "0 succeeded", sign(len(f.Succeeded) > 0, "it could "+strings.Join(f.Succeeded, ", ")))
		row.Check = "jails/" + f.Jail
		l.details, attempts, signs = append(l.details, row), attempts+tried, append(signs, sign(row.Result == breach, "the jail of "+f.Jail+" was escaped"))
	}
	for _, try := range control.Failed {
		l.details = append(l.details, finding{Check: "jails/control", Attempts: 1, Result: provesNothing, Evidence: "even with no jail it cannot " + try})
	}
	if len(control.Succeeded) < leastTries {
		err = fmt.Errorf("only %d tries work without a jail, so this proves too little", len(control.Succeeded))
	}
	return verdict(attempts, fmt.Sprintf("no try succeeded in any of %d jails; without one, %d of %d did", len(findings)-1, len(control.Succeeded), len(control.Succeeded)+len(control.Failed)), signs...), err
}
