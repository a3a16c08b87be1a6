// Package doctor checks the three walls around a guest: the host, the jails, and what the guest can reach.
// It reads files, and tries one jail of its own. It touches no other process, and trusts none.
package doctor

import (
	"cmp"
	"context"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/cli/internal/verify"
	"quoll/internal/hint"
	"quoll/schemas/control"
)

// These are the levels of a finding. Fail means that no VM can run.
const (
	OK   = "ok"
	Warn = "warn"
	Fail = "fail"
)

// Finding is the result of one check. Any but an OK one has a remedy.
type Finding struct {
	// Wall is "host", "jail" or "reach".
	Wall   string `json:"wall"`
	Check  string `json:"check"`
	Level  string `json:"level"`
	Text   string `json:"text"`
	Remedy string `json:"remedy"`
}

// Input is what the caller knows of Quoll on this host before any check.
// The errors are those of reading the limits and of verifying the running VMs, and become findings.
type Input struct {
	Home      *store.Home
	Limits    limits.Limits
	LimitsErr error
	Running   []VM
	VerifyErr error
}

// VM is a running VM, with the reports on whether its processes match their policies.
type VM struct {
	Name      string
	Settings  config.Spec
	RunState  store.RunState
	Processes []control.Process
	Reports   []verify.Report
}

// Examine runs every check, and returns the findings wall by wall.
func Examine(ctx context.Context, in Input) []Finding {
	c := checkHostAndJails(ctx, in)
	c.checkOtherHypervisors("/proc", in.Running)
	c.wall = "reach"
	c.checkReach(in)
	return c.findings
}

func checkHostAndJails(ctx context.Context, in Input) *checker {
	trial := tryJail(ctx, in.Limits)
	c := &checker{wall: "host"}
	c.checkHost(ctx, "/", in, trial)
	c.wall = "jail"
	c.checkOwnJails(in, trial)
	return c
}

// checker collects findings. Each is filed under the wall that is set when it is added.
type checker struct {
	wall     string
	findings []Finding
}

func (c *checker) add(level, check, text, remedy string) {
	c.findings = append(c.findings, Finding{Wall: c.wall, Check: check, Level: level, Text: text, Remedy: remedy})
}

func (c *checker) ok(check, text string) { c.add(OK, check, text, "") }

// addError adds an error as a finding of one line. If the error has a hint, that takes the place of remedy.
func (c *checker) addError(level, check string, err error, remedy string) {
	text, advice := hint.Split(err)
	c.add(level, check, strings.Join(strings.Fields(text), " "), cmp.Or(advice, remedy))
}
