// Package doctor examines the three walls around a guest: the host, the jails, and what it can reach.
// It reads files, and tries one jail of its own. It touches no other process.
package doctor

import (
	"context"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/cli/internal/verify"
	"quoll/schemas/control"
)

// The levels of a finding. Fail means that no VM can run.
const (
	OK   = "ok"
	Warn = "warn"
	Fail = "fail"
)

// A Finding is the result of one check. Any but an OK one has a remedy.
type Finding struct {
	Wall   string `json:"wall"`
	Check  string `json:"check"`
	Level  string `json:"level"`
	Text   string `json:"text"`
	Remedy string `json:"remedy"`
}

// A Patient is what is known of Quoll on this machine before any check.
type Patient struct {
	Home      *store.Home
	Limits    limits.Limits
	LimitsErr error
	Running   []VM
	VerifyErr error
}

// A VM is one that is running.
type VM struct {
	Name      string
	Settings  config.Spec
	Session   store.Session
	Processes []control.Process
	Reports   []verify.Report
}

// A chart gathers one wall's findings.
type chart struct {
	wall     string
	findings []Finding
}

func (c *chart) add(level, check, text, remedy string) {
	c.findings = append(c.findings, Finding{c.wall, check, level, text, remedy})
}

func (c *chart) ok(check, text string) { c.add(OK, check, text, "") }

// problem takes its remedy from the error's hint, if it has one.
func (c *chart) problem(level, check string, err error, remedy string) {
	text, hint, hinted := strings.Cut(err.Error(), "\nhint: ")
	if hinted {
		remedy = hint
	}
	c.add(level, check, strings.Join(strings.Fields(text), " "), remedy)
}

// Examine returns the findings, wall by wall.
func Examine(ctx context.Context, p Patient) []Finding {
	trial := tryJail(ctx, p.Limits)
	c := &chart{wall: "host"}
	c.host(ctx, "/", p, trial)
	c.wall = "jail"
	c.ourJails(p, trial)
	c.otherHypervisors("/proc", p.Running)
	c.wall = "reach"
	c.reach(p)
	return c.findings
}
