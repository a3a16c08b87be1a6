// Package agent is `quoll agent`. It finds or makes the VM of one agent in one directory, brings its settings up
// to date, runs the agent there, and offers the user its work.
//
// The directory may hold an earlier agent's work, so its quoll.toml counts only once the user has agreed to it.
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/blocked"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/usage"
	"quoll/cli/internal/usersetup"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
	"quoll/cli/internal/workdir"
	"quoll/internal/audit"
	"quoll/internal/hint"
	"quoll/schemas/agent"
)

// A Request is what the user has typed.
type Request struct {
	// Preset names the agent, and Args are passed to it.
	Preset string
	Args   []string
	// Name is empty for the usual VM of that agent in this directory.
	Name    string
	Options configure.Options

	// These are nil to leave each as the VM has it.
	Review, TokenInGuest *bool

	// UnMCP names the MCP servers to take out again.
	UnMCP []string

	// Detach leaves the agent in the background, and Update installs the newest first.
	Detach, Update bool

	// HasFlags says that any flag but --name was given.
	HasFlags bool
}

// An invocation is one use of `quoll agent`.
type invocation struct {
	Request
	manager vm.Manager
	preset  agentpreset.Preset
	// dir is the project's directory, with no link in its path.
	dir string

	// layers are the -f files and the flags. They are read once, since a file may be a pipe.
	layers []config.Layer
	// typed is what the flags and the -f files alone set.
	typed   config.Spec
	timeout time.Duration
	// choseClone says that the clone was our choice, and not asked for by name.
	choseClone bool
	// imageLacksGit says that the image has turned out to be unfit for a clone.
	imageLacksGit bool

	// tools is what the project says of its own toolchain.
	tools projectTools

	// servers are the MCP servers that come in, and otherServers name the rest of the user's.
	servers      []usersetup.Prepared
	otherServers []string
}

// A leasedVM is a running VM on which an agent holds a lease.
type leasedVM struct {
	vm     store.VM
	record store.Record
	lease  store.AgentLease
}

// Run always returns an error. If all went well, that is the exit.Status of the agent.
func Run(m vm.Manager, request Request) error {
	if _, given := request.Options.Flags.Values[config.KeyEntrypoint]; given {
		return hint.New("an agent's preset says what to run", "define your own in "+m.ConfigPath("agents.toml"))
	}
	dir, err := workdir.Real()
	if err != nil {
		return err
	}
	if workdir.HoldsHome(dir) {
		return hint.Wrap(fmt.Errorf("the agent would get all of %s, with your keys and settings", dir),
			"change to a project's folder first")
	}
	agentPreset, err := configure.AgentPreset(m, request.Preset)
	if err != nil {
		return err
	}
	layers, err := request.Options.Layers(nil)
	if err != nil {
		return err
	}
	a := &invocation{Request: request, manager: m, preset: agentPreset, dir: dir, layers: layers}

	signals := attach.CatchSignals()
	if err := a.returnToSession(signals); err != nil {
		return err
	}
	var guest *leasedVM
	err = exit.Interruptible(signals, func(ctx context.Context) (err error) {
		guest, err = a.acquireVM(ctx)
		if err == nil {
			err = a.prepareProject(ctx, guest)
		}
		if err == nil {
			a.sayAccess(guest.vm.Name, guest.record, a.bringSetUp(ctx, guest))
		}
		return err
	})
	if err != nil {
		if guest != nil {
			m.ReleaseLease(guest.vm, guest.lease) // Its setup has failed, or it started just as a signal came.
		}
		return err
	}
	return a.runAgent(guest, signals)
}

// acquireVM returns the agent's VM, running with its newest settings.
// If we chose a clone and the image has no git, it tries again in review mode.
func (a *invocation) acquireVM(ctx context.Context) (*leasedVM, error) {
	v, record, err := a.prepareVM(ctx)
	if err != nil {
		return nil, err
	}
	guest := &leasedVM{vm: v, record: record}
	guest.lease, err = a.leaseAndStart(ctx, v, record)
	if err == nil {
		return guest, nil
	}
	if guest.lease != (store.AgentLease{}) {
		a.manager.ReleaseLease(v, guest.lease)
	}
	if !errors.Is(err, clone.ErrNoGit) || !a.choseClone || a.imageLacksGit {
		return nil, err
	}
	report.Say("warning: the image has no git, so the agent gets this folder in review mode, and no clone")
	share, _ := a.projectShare(record.Settings)
	if err := a.manager.Clone(v.Name, share.Key()).Remove(); err != nil {
		return nil, err
	}
	a.imageLacksGit = true
	return a.acquireVM(ctx)
}

// leaseAndStart returns when the VM runs with its stored settings, and never with wider ones that it had.
// If it has taken the lease, it returns that even with an error.
func (a *invocation) leaseAndStart(ctx context.Context, v store.VM, record store.Record) (store.AgentLease, error) {
	lock, err := v.LockUpdate()
	if err != nil {
		return store.AgentLease{}, err
	}
	defer lock.Close()
	pending := vm.Pending(v, record)
	if len(pending) > 0 && v.HasAgents() {
		return store.AgentLease{}, busyError(v.Name, pending)
	}
	lease, err := v.TakeAgentLease(!v.Supervised())
	if err == nil {
		err = a.startWithSettings(ctx, v, record, pending)
	}
	if err != nil {
		return lease, fmt.Errorf("cannot start %s: %w", v.Name, err)
	}
	return lease, nil
}

func (a *invocation) startWithSettings(ctx context.Context, v store.VM, record store.Record, pending []string) error {
	if len(pending) > 0 {
		report.Say(fmt.Sprintf("restarting %s for: %s", v.Name, strings.Join(pending, ", ")))
		if err := a.manager.Stop(v); err != nil {
			return err
		}
	}
	return a.manager.Start(ctx, v, record)
}

func busyError(name string, pending []string) error {
	keys := strings.Join(pending, ", ")
	err := fmt.Errorf("an agent or a shell is at work in %s, which would need a restart for: %s", name, keys)
	return hint.Wrap(err, "end that one first, or give this one its own VM with --name")
}

// wantsTerminal reports whether the user is at a terminal that the agent is to have.
func (a *invocation) wantsTerminal() bool {
	return a.Options.WantsTerminal() && !a.Options.NoStdin && attach.HasTerminal()
}

// runAgent runs it in a session, unless it is a part of a pipeline.
func (a *invocation) runAgent(guest *leasedVM, signals <-chan os.Signal) error {
	s := guest.record.Settings
	j := job{
		Preset: a.preset.Name,
		Command: agent.Command{
			Args:     a.preset.Command(a.Args),
			Folder:   workdir.InGuest(s),
			Terminal: a.Options.WantsTerminal(),
			Env:      append(agentEnv(s), a.credentialEnv(guest.record)...),
		},
		Timeout: a.timeout,
	}
	if a.Detach || a.wantsTerminal() {
		return a.runInSession(guest, j, signals)
	}
	result, err := j.run(a.manager, guest, attach.Execution{NoStdin: a.Options.NoStdin, Signals: signals})
	offer(a.manager, guest.vm, signals)
	return exit.WithResult(result, err)
}

// A job is one run of an agent.
type job struct {
	Preset  string
	Command agent.Command
	Timeout time.Duration
}

// run gives up the lease when the agent has ended, and says what it has changed, was refused and has used.
func (j job) run(m vm.Manager, guest *leasedVM, execution attach.Execution) (attach.Result, error) {
	journal := m.Journal(guest.vm.Name)
	start := journal.End()
	used := usage.Watch(journal, guest.record.ID)
	sayChanges := watchLiveShares(m, guest.vm, guest.record.Settings)
	execution.Command, execution.Timeout, execution.Label = j.Command, j.Timeout, "agent "+j.Preset
	result, err := foreground.RunLast(m, guest.vm, execution)
	m.ReleaseLease(guest.vm, guest.lease)

	sayChanges()
	lines, _ := journal.Read(&start)                // The agent's own status matters more.
	preset, _ := configure.AgentPreset(m, j.Preset) // Then every host is named.
	blocked.Report(slices.DeleteFunc(lines, func(line audit.JournalLine) bool {
		return line.Reason == audit.ReasonNoGrant && !preset.Needs(line.Target)
	}))
	record, _ := guest.vm.Record() // The budget may have been raised meanwhile. If the VM has gone, none is named.
	used().Say(record.Settings.TokenBudget)
	return result, err
}

// offer shows the work that an agent has left.
func offer(m vm.Manager, v store.VM, signals <-chan os.Signal) {
	record, _ := v.Record() // If the VM has gone, its work is still found.
	err := exit.Interruptible(signals, func(ctx context.Context) error {
		return work.Offer(ctx, m, v.Name, record.Settings)
	})
	if !exit.IsStatus(err) {
		report.Warn(err)
	}
}

func agentEnv(s config.Spec) []string {
	var env []string
	// With this the agent can draw in all the colours that the terminal has.
	if value := os.Getenv("COLORTERM"); value == "truecolor" || value == "24bit" {
		env = append(env, "COLORTERM="+value)
	}
	if s.AllowsProviderTools() {
		env = append(env, agentpreset.ProviderToolsVariable+"=1")
	}
	return env
}
