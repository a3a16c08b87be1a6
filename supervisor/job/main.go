// Command job is the supervisor of a one-shot fsd, or of git: it runs one program in its jail, and says how that ended.
package main

import (
	"errors"
	"io"
	"net/netip"
	"os"

	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/supervisor/internal/child"
	"quoll/supervisor/internal/jail"
)

func main() {
	owner := link.InheritedSocket("owner")
	wire := link.NewWire(owner, spawn.MaxMessage)
	p, err := plan.PlanCodec.Receive(wire)
	if err == nil {
		err = plan.OutcomeCodec.Send(wire, run(&p, owner))
	}
	logs.Stderr.Exit(err)
}

// run kills the program if the owner goes away.
func run(p *plan.Plan, owner io.Reader) plan.Outcome {
	c := child.New(p, p.Programs[0])
	spec := jail.Spec{Launcher: p.Launcher, Args: c.Args, Files: child.Inherited(c.Program), DiesWithUs: true, Warden: warden{c}}
	if err := c.Start(spec, logs.New(io.Discard, "")); err != nil {
		return plan.Outcome{Error: err.Error(), NamespacesRefused: errors.Is(err, spawn.ErrNamespaces)}
	}
	go func() {
		_, _ = io.Copy(io.Discard, owner)
		c.Kill()
	}()
	switch <-c.Exited; {
	case c.State.Success():
		return plan.Outcome{NoNamespaces: c.Process.NoNamespaces}
	case c.State.ExitCode() == 1 && c.Tail != "":
		return plan.Outcome{Error: c.Tail, Status: 1}
	case c.State.Exited():
		return plan.Outcome{Error: c.Fate(), Status: uint8(c.State.ExitCode())}
	}
	return plan.Outcome{Error: c.Fate()}
}

// A warden connects its process to nothing.
type warden struct{ *child.Child }

func (warden) Wire(string) *os.File              { return nil }
func (warden) Permits(netip.AddrPort, bool) bool { return false }
func (warden) Refused(string)                    {}
