package plan

import (
	"quoll/cli/internal/config"
	"quoll/schemas/agent"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// A VM is a VM's settings, with all that the caller has found out about the host for one start of it.
type VM struct {
	Spec config.Spec

	// HypervisorPath is empty for vz, which is a library that vmmd calls.
	HypervisorPath string

	// Accel is "kvm", "tcg" or "vz", and never "auto".
	Accel string

	// Template is the part that a template plays in this start. With SharedRAM, its RAM is a file of its own. With
	// WithRoot, it has its image and a new disk mounted.
	Template            settings.Template
	SharedRAM, WithRoot bool

	// Setup is all that the guest is told.
	Setup agent.Setup

	// Unattended is nil if whoever starts the VM runs its command, or if none is to run.
	Unattended *Unattended

	Network    Network
	Keys       Keys
	Protection Protection

	// FsdMark is a random number by which the guest tells this start from another.
	FsdMark uint64
}

// Unattended is what vmmd runs at boot, with nobody attached. The settings' timeout then counts from boot.
type Unattended struct {
	// Command has no arguments if the VM only idles.
	Command agent.Command

	// KeepStdin leaves the command's stdin open, for whoever attaches later.
	KeepStdin bool
}

// ForVM plans one start of a VM. The caller adds the VM's name, directory and journal to the message.
func ForVM(host Host, vm VM) (Plan, error) {
	b, err := newBuilder(host, planschema.Supervisor)
	if err != nil {
		return Plan{}, err
	}
	b.hypervisor = vm.Spec.ChosenHypervisor()
	b.Message.VmmdHasNic = b.hypervisor != settings.QEMU
	b.Message.PausesOnWriteError = vm.Spec.PausesOnWriteError()
	b.Message.WritesVolume = vm.Spec.WritesVolume()
	for _, add := range []func(VM) error{b.addHypervisorAndVmmd, b.addFsd, b.addNetd, b.addCredd} {
		if err := add(vm); err != nil {
			return Plan{}, err
		}
	}
	return b.Plan, nil
}

// HypervisorRole returns the role of the process that runs the guest.
func HypervisorRole(spec config.Spec) string {
	if spec.ChosenHypervisor() == settings.VZ {
		return planschema.Vmmd
	}
	return planschema.Hypervisor
}

func (b *builder) addHypervisorAndVmmd(vm VM) error {
	role, path := HypervisorRole(vm.Spec), vm.HypervisorPath
	if role == planschema.Vmmd {
		path = b.host.Install.Program(planschema.Vmmd)
	}
	hypervisor, err := b.add(role, path)
	if err != nil {
		return err
	}
	b.Files = append(b.Files, vm.hypervisorFiles(role)...)
	message, err := vm.vmmdSettings(b.host.Install.GuestArchitecture(), hypervisor.Jail)
	if err != nil {
		return err
	}
	if role == planschema.Vmmd {
		hypervisor.Settings = message
		return nil
	}
	if vm.Template == settings.Template_save {
		b.Files = append(b.Files, File{Role: planschema.Vmmd, Name: "template", Source: TemplateState})
	}
	return b.addDaemon(planschema.Vmmd, message)
}

func (vm VM) vmmdSettings(architecture string, hypervisorJail planschema.Jail) ([]byte, error) {
	hypervisor := vm.Spec.ChosenHypervisor()
	canEmulateInstead := vm.Accel == "kvm" && vm.Spec.Accel == "auto" && hypervisor != settings.CloudHypervisor
	canBootInstead := vm.Template == settings.Template_restore
	vmmd := settings.Vmmd{
		Hypervisor:   hypervisor,
		Accel:        vm.Accel,
		CPUs:         uint16(vm.Spec.CPUs),
		MemoryMiB:    uint32(vm.Spec.MemoryBytes >> 20),
		Architecture: architecture,
		Trial:        canEmulateInstead || canBootInstead,
		Template:     vm.Template,
		SharedRam:    vm.SharedRAM,
		WithRoot:     vm.WithRoot,
	}
	for _, descriptor := range hypervisorJail.Descriptors {
		vmmd.Descriptors = append(vmmd.Descriptors, settings.Descriptor(descriptor))
	}
	for _, volume := range vm.Spec.Volumes {
		vmmd.VolumesReadOnly = append(vmmd.VolumesReadOnly, volume.ReadOnly)
	}
	for range vm.Spec.Tools {
		vmmd.VolumesReadOnly = append(vmmd.VolumesReadOnly, true)
	}
	var err error
	vmmd.Setup, err = agent.SetupCodec.Marshal(vm.Setup)
	if err != nil {
		return nil, err
	}
	if vm.Unattended != nil {
		vmmd.TimeoutNanos = int64(vm.Spec.Timeout())
		vmmd.KeepStdin = vm.Unattended.KeepStdin
		if len(vm.Unattended.Command.Args) > 0 {
			vmmd.Command, err = agent.CommandCodec.Marshal(vm.Unattended.Command)
			if err != nil {
				return nil, err
			}
		}
	}
	return settings.VmmdCodec.Marshal(vmmd)
}
