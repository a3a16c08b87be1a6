package boot

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"

	"quoll/cli/internal/client"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/hypervisor"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/protect"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/trace"
	"quoll/internal/hint"
	"quoll/internal/install"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// An Instance is a VM's record, with all else that is needed to start it or to change it while it runs.
type Instance struct {
	Install install.Installation
	Limits  limits.Limits
	Home    *store.Home
	Record  store.Record

	// RunLock is needed only by Start.
	RunLock *store.RunLock

	// FillsDisk says that the disk is empty and will be thrown away, so Start is to give it a file system.
	FillsDisk bool

	// IsBrief says that the VM is for one command, so a quick start matters more than giving memory back.
	IsBrief bool

	// Idle boots a kept VM without its own command.
	Idle bool
}

func (in Instance) host() plan.Host { return plan.Host{Install: in.Install, Limits: in.Limits} }

// An attempt is one try at starting a VM. There may be several, with another accelerator or without a template. They
// share the keys and the bound ports.
type attempt struct {
	Instance
	hypervisorPath string
	accel          string
	template       template
	keys           keys
	ports          boundPorts
	proxies        proxies
}

// Start returns when the guest is ready. Cancelling ctx before then ends the VM.
func (in Instance) Start(ctx context.Context) (*Supervisor, error) {
	spec := in.Record.Settings
	// Every VM comes through here, wherever its settings came from and however old they are.
	if err := in.Limits.Check(spec); err != nil {
		return nil, err
	}
	if err := in.checkFreeSpace(); err != nil {
		return nil, err
	}
	path, accel, err := hypervisor.Find(ctx, spec, in.Install.GuestArchitecture())
	if err != nil {
		return nil, err
	}
	if len(in.Record.CopyOut) == 0 {
		defer in.RunLock.UnlinkEphemeralDisk()
	}
	a := attempt{Instance: in, hypervisorPath: path}
	a.keys, err = in.loadKeys(nil)
	if err != nil {
		return nil, err
	}
	defer a.ports.close()
	for _, port := range spec.Publish {
		if _, err := a.ports.bind(port); err != nil {
			return nil, err
		}
	}
	a.proxies, err = findProxies(ctx, plan.ExtraCAs(spec), len(spec.Grants()) > 0 || spec.Ask)
	if err != nil {
		return nil, err
	}
	return a.startWithAccel(ctx, accel)
}

// startWithAccel takes the accelerators that are worth trying, as --accel says them.
func (a attempt) startWithAccel(ctx context.Context, setting string) (*Supervisor, error) {
	var supervisor *Supervisor
	var outcome planschema.Outcome
	err := hypervisor.WithAccel(a.Home, setting, report.Say, func(accel string) (silent bool, err error) {
		a.accel = accel
		supervisor, outcome, err = a.restoreOrBoot(ctx)
		if outcome.Violated {
			return false, hint.Wrap(err, "this build of the hypervisor does something that Quoll has not met; "+
				"send its makers what `quoll doctor --report` prints")
		}
		return outcome.SilentGuest, err
	})
	if err != nil {
		return nil, err
	}
	a.ports.announce()
	a.StartRenewer(a.RunLock.VM)
	if os.Geteuid() == 0 {
		report.Say("warning: running as root; Quoll needs no privilege, and is safer without it")
	}
	if outcome.NoNamespaces != "" {
		report.Say("warning: " + outcome.NoNamespaces + "; seccomp and Landlock still hold")
	}
	return supervisor, nil
}

// run plans the VM, opens its files and starts its supervisor.
func (a attempt) run(ctx context.Context) (*Supervisor, planschema.Outcome, error) {
	awaitDisk, err := a.startFillingDisk(ctx)
	if err != nil {
		return nil, planschema.Outcome{}, err
	}
	defer func() { _ = awaitDisk() }() // An earlier error matters more.
	planned, err := a.plan()
	if err != nil {
		return nil, planschema.Outcome{}, err
	}
	l := newLaunch(planned, a.Limits)
	defer l.close()
	log, err := a.prepare(l)
	if err != nil {
		return nil, planschema.Outcome{}, err
	}
	trace.Mark("planned, and files opened")
	if err := awaitDisk(); err != nil {
		return nil, planschema.Outcome{}, err
	}
	trace.Follow(log.Name())
	return l.start(ctx, log)
}

func (a attempt) plan() (plan.Plan, error) {
	planned, err := plan.ForVM(a.host(), plan.VM{
		Spec:           a.Record.Settings,
		HypervisorPath: a.hypervisorPath,
		Accel:          a.accel,
		Template:       a.template.use,
		SharedRAM:      a.template.sharedRAM,
		WithRoot:       a.template.withRoot,
		Setup:          a.guestSetup(a.RunLock.Name, a.keys),
		Unattended:     a.unattended(),
		Network:        plan.Network{Sockets: a.ports.asked, Proxies: a.proxies.settings, ProxyAddresses: a.proxies.at},
		Keys:           a.keys.Keys,
		Protection:     protect.Find(a.Record.Settings.Shares),
		FsdMark:        rand.Uint64() | 1,
	})
	if err != nil {
		return plan.Plan{}, err
	}
	message := &planned.Message
	message.Name = a.RunLock.Name
	message.ID = a.Record.ID
	message.Folder = a.RunLock.Dir
	message.Ephemeral = a.Record.Ephemeral
	journal := a.Home.Journal(a.RunLock.Name)
	if a.template.use == settings.Template_save {
		journal = journalstore.Journal{Path: filepath.Join(a.RunLock.Dir, "journal")} // It is no VM of the user's.
	} else {
		message.Journald = a.Limits.Journald()
	}
	message.Journal = journal.Path
	message.LastSequence = journal.Last().Sequence
	return planned, nil
}

// prepare gives a launch its files and cgroups, and stores the run state. It returns the VM's log, which l owns.
func (a attempt) prepare(l *launch) (*os.File, error) {
	if err := a.openFiles(l); err != nil {
		return nil, err
	}
	if err := a.RunLock.SetRunState(a.runState(l)); err != nil {
		return nil, err
	}
	if err := l.addCgroups(a.Record.Settings); err != nil {
		return nil, err
	}
	control, err := client.Listen(a.RunLock)
	if err != nil {
		return nil, err
	}
	l.supervisorFiles = append(l.supervisorFiles, a.ports.sockets...)
	l.supervisorFiles = append(l.supervisorFiles,
		spawn.File{Name: "lock", File: a.RunLock.Lock},
		spawn.File{Name: "control", File: l.own(control)})
	log, err := os.OpenFile(filepath.Join(a.RunLock.Dir, vmdir.LogName), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return l.own(log), nil
}

// runState returns what later commands need to know of this start.
func (a attempt) runState(l *launch) store.RunState {
	state := store.RunState{
		Settings:   &a.Record.Settings,
		Proxies:    a.proxies.at,
		Ports:      a.ports.bound,
		Sockets:    a.ports.asked,
		Hypervisor: a.hypervisorPath,
		Files:      []string{a.RunLock.OpenDiskPath(a.Record)},
		Warm:       a.template.use == settings.Template_restore,
	}
	for _, file := range l.programFiles[plan.HypervisorRole(a.Record.Settings)] {
		state.Files = append(state.Files, file.File.Name())
	}
	a.keys.recordIn(&state)
	return state
}

// Jails returns the jails of such a VM and of the jobs, each under its policy's name.
func (in Instance) Jails(ctx context.Context) (planschema.Plan, error) {
	path, _, err := hypervisor.Find(ctx, in.Record.Settings, in.Install.GuestArchitecture())
	if err != nil {
		return planschema.Plan{}, err
	}
	git, err := hosttool.FindGit(nil)
	if err != nil {
		git = "/usr/bin/git" // Without git, its jail is tried all the same.
	}
	return plan.Jails(in.host(), in.Record.Settings, path, git)
}
