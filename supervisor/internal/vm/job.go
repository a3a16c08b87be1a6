package vm

import (
	"io"
	"net/netip"
	"os"

	"quoll/schemas/logs"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/jail"
)

// RunJob runs the plan's one program to its end, or until the owner goes away.
func RunJob(p *plan.Plan, ownerGone <-chan struct{}) plan.Outcome {
	c := newChild(p, p.Programs[0])
	spec := jail.Spec{Launcher: p.Launcher, Files: inherited(c.program), DiesWithUs: true, Warden: jobWarden{c}}
	if err := c.start(spec, logs.New(io.Discard, "")); err != nil {
		return plan.Outcome{Error: err.Error()}
	}
	select {
	case <-c.exited:
	case <-ownerGone:
		c.kill()
	}
	switch {
	case c.state.Success():
		return plan.Outcome{NoNamespaces: c.process.NoNamespaces}
	case c.state.ExitCode() == 1 && c.tail != "":
		return plan.Outcome{Error: c.tail}
	}
	return plan.Outcome{Error: c.fate()}
}

// A jobWarden connects its process to nothing.
type jobWarden struct{ *child }

func (jobWarden) Wire(string) *os.File              { return nil }
func (jobWarden) Permits(netip.AddrPort, bool) bool { return false }
func (jobWarden) Refused(string)                    {}
