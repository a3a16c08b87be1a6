// Package plan decides how a VM or a job is confined. It turns settings into the supervisor's plan: which programs
// run, in which jails, with which files, what each daemon is told, and which addresses can be reached at all.
//
// It starts no process and opens no socket or file of the user's. Package boot looks at the host, passes in what it
// found, and carries the plan out. A test holds this package to a short list of imports, so that it can be audited
// alone. It trusts its caller, and reads nothing that a guest wrote.
package plan

import (
	"runtime"

	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/internal/install"
	"quoll/internal/policy/jail"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// A Host is where the programs and their jails come from.
type Host struct {
	Install install.Installation

	// Limits may tighten any jail.
	Limits limits.Limits
}

// A Plan is all that is needed to start a supervisor.
type Plan struct {
	// Message is what the supervisor is sent. The caller adds the descriptors and cgroups once it has made them.
	Message planschema.Plan

	// Supervisor is that process's own program and jail.
	Supervisor planschema.Launch

	// Files are what the caller must open for a VM's programs. Files of the same name are told apart by their order.
	Files []File
}

// PolicyOf returns the name of the jail policy that a role runs under, in a VM with that hypervisor.
func PolicyOf(role, hypervisor string) string {
	switch {
	case role == planschema.Hypervisor:
		return hypervisor
	case role == planschema.Vmmd && hypervisor == settings.VZ:
		return "vmmd-vz"
	case role == planschema.Vmmd && hypervisor != settings.QEMU:
		return "vmmd-vhost"
	}
	return jail.For(role)
}

// MemoryOf returns the memory limit of a role's process. A page of the guest's RAM counts against whichever process
// touches it first, so each process that maps that RAM has room for all of it.
func MemoryOf(role string, j planschema.Jail, spec config.Spec) uint64 {
	vmmdMapsRAM := spec.ChosenHypervisor() != settings.QEMU
	if role == planschema.Hypervisor || role == planschema.Vmmd && vmmdMapsRAM {
		return j.MemoryBytes + uint64(spec.MemoryBytes)
	}
	return j.MemoryBytes
}

// A builder adds programs to a plan. No program enters a plan but through add, so none is without a jail.
type builder struct {
	Plan
	host       Host
	hypervisor string // empty for a job
}

// newBuilder takes the name of the supervisor's program.
func newBuilder(host Host, supervisor string) (*builder, error) {
	path := host.Install.Program(supervisor)
	supervisorJail, err := host.Limits.Jail(planschema.Supervisor, path)
	if err != nil {
		return nil, err
	}
	b := &builder{host: host}
	b.Supervisor = planschema.Launch{Jail: supervisorJail, Path: path}
	b.Message = planschema.Plan{
		Launcher:  host.Install.Program("launcher"),
		CallNames: jail.CallNames(runtime.GOARCH),
		Digest:    supervisorJail.Digest,
	}
	return b, nil
}

// add returns the program that it added. The pointer is good until the next call.
func (b *builder) add(role, path string) (*planschema.Program, error) {
	programJail, err := b.host.Limits.Jail(PolicyOf(role, b.hypervisor), path)
	if err != nil {
		return nil, err
	}
	b.Message.Programs = append(b.Message.Programs, planschema.Program{Role: role, Path: path, Jail: programJail})
	return &b.Message.Programs[len(b.Message.Programs)-1], nil
}

// addDaemon adds one of Quoll's own programs, with its message of settings.capnp.
func (b *builder) addDaemon(role string, message []byte) error {
	program, err := b.add(role, b.host.Install.Program(role))
	if err != nil {
		return err
	}
	program.Settings = message
	return nil
}
