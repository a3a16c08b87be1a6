package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/client"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/install"
	"quoll/internal/spawn"
	"quoll/internal/vmdir"
	"quoll/schemas/agent"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// A Machine is a VM that is ready to be started.
type Machine struct {
	Install install.Installation
	Limits  limits.Limits
	Home    *store.Home
	Claim   *store.Claim
	Record  store.Record
	// Idle boots a kept VM without its own command.
	Idle bool

	hypervisor string // its program
	template   template
}

// Start returns when the guest is ready. Cancelling ctx before then ends the VM.
func (m Machine) Start(ctx context.Context) (*Supervisor, error) {
	// Every VM comes through here, wherever its settings came from and however old they are.
	if err := m.Limits.Check(m.Record.Settings); err != nil {
		return nil, err
	}
	if err := m.checkRoom(); err != nil {
		return nil, err
	}
	hypervisor, accel, err := m.findHypervisor(ctx)
	if m.hypervisor = hypervisor; err != nil {
		return nil, err
	}
	if len(m.Record.CopyOut) == 0 {
		defer m.Claim.UnnameDisk()
	}
	keys, err := m.keys(store.Session{})
	if err != nil {
		return nil, err
	}
	var n network
	defer n.close()
	if err := n.open(ctx, m.Record.Settings, keys.extra); err != nil {
		return nil, err
	}
	var supervisor *Supervisor
	var outcome plan.Outcome
	err = thisHost(m.Home).withAccel(accel, report.Say, func(accel string) (silent bool, err error) {
		supervisor, outcome, err = m.launch(ctx, accel, keys, &n)
		if outcome.Violated {
			return false, fmt.Errorf("%w\nhint: this build of the hypervisor does something that Quoll has not met; send its makers what `quoll doctor --report` prints", err)
		}
		return outcome.SilentGuest, err
	})
	if err != nil {
		return nil, err
	}
	if n.announce(); os.Geteuid() == 0 {
		report.Say("warning: running as root; Quoll needs no privilege, and is safer without it")
	}
	if outcome.NoNamespaces != "" {
		report.Say("warning: " + outcome.NoNamespaces + "; seccomp and Landlock still hold")
	}
	return supervisor, nil
}

func (m Machine) try(ctx context.Context, accel string, keys keys, n *network) (*Supervisor, plan.Outcome, error) {
	d := newDraft(m.Install, m.Limits)
	defer d.close()
	d.settings = m.Record.Settings
	d.VmmdHasNic = d.settings.ChosenHypervisor() != settings.QEMU
	d.PausesOnWriteError = d.settings.PausesOnWriteError()
	d.WritesVolume = d.settings.WritesVolume()
	journal, journald := m.Home.Journal(m.Claim.Name), m.Limits.Journald()
	if m.template.use == settings.Template_save {
		journal, journald = store.Journal{Path: filepath.Join(m.Claim.Folder, "journal")}, "" // It is no VM of the user's.
	}
	d.Name, d.ID, d.Folder, d.Ephemeral = m.Claim.Name, m.Record.ID, m.Claim.Folder, m.Record.Ephemeral
	d.Journal, d.LastSequence, d.Journald = journal.Path, journal.Last().Sequence, journald
	session := store.Session{Settings: &m.Record.Settings, Proxies: n.proxiesAt, Ports: n.ports, Sockets: n.asked, Hypervisor: m.hypervisor}
	keys.note(&session)
	if err := errors.Join(m.addMachine(d, accel, keys, &session), m.addFsd(d), m.addNetwork(d, keys, n, session)); err != nil {
		return nil, plan.Outcome{}, err
	}
	if err := m.Claim.SetSession(session); err != nil {
		return nil, plan.Outcome{}, err
	}
	if err := d.limit(); err != nil {
		return nil, plan.Outcome{}, err
	}
	socket, socketErr := client.Listen(m.Claim)
	log, logErr := os.OpenFile(filepath.Join(d.Folder, vmdir.LogName), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	d.opened = append(d.opened, socket, log)
	if err := errors.Join(socketErr, logErr); err != nil {
		return nil, plan.Outcome{}, err
	}
	d.files = append(d.files, spawn.File{Name: "lock", File: m.Claim.Lock}, spawn.File{Name: "control", File: socket})
	return d.start(ctx, log)
}

func (m Machine) addMachine(d *draft, accel string, keys keys, session *store.Session) error {
	s := m.Record.Settings
	name, holder, path := s.ChosenHypervisor(), plan.Hypervisor, m.hypervisor
	if name == settings.VZ {
		holder, path = plan.Vmmd, m.Install.Program(plan.Vmmd)
	}
	files, err := m.openDisks(d)
	if err != nil {
		return err
	}
	ofTemplate, forVmmd := m.template.files()
	files, session.Files = append(files, ofTemplate...), []string{m.Claim.OpenDiskPath(m.Record)}
	session.Warm = m.template.use == settings.Template_restore
	for _, file := range files {
		session.Files = append(session.Files, file.File.Name())
	}
	if err := d.add(holder, path, nil, files...); err != nil {
		return err
	}

	holding := &d.Programs[len(d.Programs)-1]
	config := settings.Vmmd{
		Hypervisor: name, Accel: accel, CPUs: uint16(s.CPUs), MemoryMiB: uint32(s.MemoryBytes >> 20), Architecture: m.Install.GuestArchitecture(),
		Trial:    accel == "kvm" && s.Accel == "auto" && name != settings.CloudHypervisor || session.Warm,
		Template: m.template.use, SharedRam: m.template.sharedRAM,
	}
	for _, descriptor := range holding.Jail.Descriptors {
		config.Descriptors = append(config.Descriptors, settings.Descriptor(descriptor))
	}
	for _, volume := range s.Volumes {
		config.VolumesReadOnly = append(config.VolumesReadOnly, volume.ReadOnly)
	}
	if config.Setup, err = agent.SetupCodec.Marshal(m.setup(m.Claim.Name, keys)); err != nil {
		return err
	}
	// `quoll run` runs its command itself, since it is attached to it.
	if !m.Record.Ephemeral && !m.Idle {
		config.TimeoutNanos, config.KeepStdin = int64(s.Timeout()), m.Record.TakesInput()
		if args := m.Record.Args(); len(args) > 0 {
			command := agent.Command{Args: args, Folder: m.Record.CommandFolder, Terminal: m.Record.CommandTerminal, Rows: 24, Columns: 80}
			config.Command, err = agent.CommandCodec.Marshal(command)
		}
	}
	blob, marshalErr := settings.VmmdCodec.Marshal(config)
	if err = errors.Join(err, marshalErr); holder == plan.Vmmd {
		holding.Settings = blob
		return err
	}
	return errors.Join(err, d.addDaemon(plan.Vmmd, blob, forVmmd...))
}

// setup is all that the guest is told.
func (m Machine) setup(name string, keys keys) agent.Setup {
	s, image := m.Record.Settings, m.Record.ImageConfig
	setup := agent.Setup{
		Hostname: name, User: m.Record.User(), Env: slices.Concat(keys.mirrors.Env, s.Env, keys.env), Publishes: len(s.Publish) > 0,
		Certificates: keys.trusted, HostRoots: keys.hostRoots, GitConfig: keys.gitConfig, ImageEnv: image.Env, ImageFolder: image.Workdir,
		NpmConfig: keys.mirrors.NPMRC, CargoConfig: keys.mirrors.Cargo,
	}
	for _, share := range s.Served() {
		setup.Shares = append(setup.Shares, agent.Share{
			Path: share.Guest, ReadOnly: share.Mode == "ro", Private: share.Globs(s.Private), Tracked: GlobsIn(share.Host, s.Tracked),
		})
	}
	for _, share := range s.Clones() {
		setup.Clones = append(setup.Clones, agent.Clone{Path: share.Guest, Key: share.Key()})
	}
	for _, volume := range s.Volumes {
		setup.Volumes = append(setup.Volumes, agent.Volume{Path: volume.Guest, ReadOnly: volume.ReadOnly})
	}
	return setup
}

func (d *draft) addDaemon(role string, settings []byte, files ...spawn.File) error {
	return d.add(role, d.install.Program(role), settings, files...)
}
