// Command job is the job supervisor: the parent of one short-lived jailed program that belongs to no VM, such as git
// or the one-shot fsd. It starts the program and reports how that ended. It trusts its plan, and not the program.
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
	"quoll/supervisor/internal/jailer"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	owner := link.InheritedSocket("owner")
	wire := link.NewWire(owner, spawn.MaxMessage)
	jobPlan, err := plan.PlanCodec.Receive(wire)
	if err != nil {
		return err
	}
	return plan.OutcomeCodec.Send(wire, runJob(&jobPlan, owner))
}

// runJob returns when the program has ended. It kills the program if the owner goes away.
func runJob(jobPlan *plan.Plan, owner io.Reader) plan.Outcome {
	job := child.New(jobPlan, jobPlan.Programs[0])
	spec := jailer.Spec{
		Launcher:       jobPlan.Launcher,
		Args:           job.Args,
		Files:          child.InheritedFiles(job.Program),
		DiesWithParent: true,
		Handler:        refuseConnects{job},
	}
	if err := job.Start(spec, logs.New(io.Discard, "")); err != nil {
		return plan.Outcome{Error: err.Error(), NamespacesRefused: errors.Is(err, spawn.ErrNamespaces)}
	}
	go func() {
		_, _ = io.Copy(io.Discard, owner) // However the socket ends, the owner has gone.
		job.Kill()
	}()

	<-job.Exited
	switch {
	case job.State.Success():
		return plan.Outcome{NoNamespaces: job.Process.NoNamespaces}
	case job.State.ExitCode() == 1 && job.LastErrors != "":
		return plan.Outcome{Error: job.LastErrors, Status: 1}
	case job.State.Exited():
		return plan.Outcome{Error: job.ExitReason(), Status: uint8(job.State.ExitCode())}
	default:
		return plan.Outcome{Error: job.ExitReason()}
	}
}

// refuseConnects is a jailer.Handler that connects its process to nothing.
type refuseConnects struct{ *child.Child }

func (refuseConnects) TakeWire(string) *os.File          { return nil }
func (refuseConnects) Permits(netip.AddrPort, bool) bool { return false }
func (refuseConnects) Refused(string)                    {}
