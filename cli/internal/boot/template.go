package boot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/internal/readfile"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

// TemplatesVariable has every VM boot its kernel if it is "off".
const TemplatesVariable = "QUOLL_TEMPLATES"

// A template is the part that one plays in a start. The zero template plays none.
type template struct {
	store.Template
	use       settings.Template
	sharedRAM bool
}

// launch starts the VM from a template if it can, having saved one if need be, and otherwise boots it.
func (m Machine) launch(ctx context.Context, accel string, keys keys, n *network) (*Supervisor, plan.Outcome, error) {
	cold := m
	if m.Record.Settings.ChosenHypervisor() != settings.QEMU || os.Getenv(TemplatesVariable) == "off" {
		return cold.try(ctx, accel, keys, n)
	}
	// Pages that are mapped from a file are never given back, which only a short run can afford.
	m.template = template{use: settings.Template_restore, sharedRAM: m.Record.Ephemeral && m.mapsTemplates(ctx)}
	key := m.templateKey(accel)
	saved, err := m.Home.Template(key)
	fresh := errors.Is(err, os.ErrNotExist) && m.hasRoomForTemplate()
	if fresh {
		outcome, saveErr := m.saveTemplate(ctx, accel, key)
		kvmFailed := accel == "kvm" && outcome.SilentGuest && !outcome.Violated && !m.template.sharedRAM
		if kvmFailed || ctx.Err() != nil {
			return nil, outcome, cmp.Or(saveErr, context.Cause(ctx)) // A boot would do no better.
		}
		if outcome.Error != "" {
			m.Home.GiveUpTemplate(key, saveErr)
		}
		saved, err = m.Home.Template(key)
	}
	if err != nil {
		return cold.try(ctx, accel, keys, n)
	}
	defer saved.Close()
	m.template.Template = saved
	supervisor, outcome, err := m.try(ctx, accel, keys, n)
	if !outcome.SilentGuest || ctx.Err() != nil {
		return supervisor, outcome, err
	}
	m.Home.RemoveTemplate(key)
	supervisor, outcome, coldErr := cold.try(ctx, accel, keys, n)
	if fresh && coldErr == nil {
		m.Home.GiveUpTemplate(key, err)
	}
	return supervisor, outcome, coldErr
}

// saveTemplate runs a VM that has m's shape and nothing else of it, until its agent answers.
func (m Machine) saveTemplate(ctx context.Context, accel, key string) (outcome plan.Outcome, _ error) {
	defer m.Claim.Prepare().Close()
	s := m.Record.Settings
	m.template.use, m.Record = settings.Template_save, store.Record{Ephemeral: true, Settings: config.Spec{
		CPUs: s.CPUs, MemoryBytes: s.MemoryBytes, Hypervisor: s.Hypervisor, Accel: s.Accel, Volumes: make([]config.Volume, len(s.Volumes)),
	}}
	err := m.Home.AddTemplate(key, func(claim *store.Claim, draft store.Template) (err error) {
		if m.Claim, m.template.Template = claim, draft; m.template.sharedRAM {
			if err := cmp.Or(draft.RAM.Truncate(s.MemoryBytes), draft.RAM.Chmod(0o606)); err != nil {
				return err
			}
		}
		var supervisor *Supervisor
		if supervisor, outcome, err = m.try(ctx, accel, keys{}, &network{}); err == nil {
			supervisor.End()
		}
		return err
	})
	return outcome, err
}

// files returns what the hypervisor and vmmd are given of a template.
func (t template) files() (hypervisor, vmmd []spawn.File) {
	ram := "template-ram"
	switch state := []spawn.File{{Name: "template", File: t.State}}; t.use {
	case settings.Template_save:
		ram, vmmd = "draft-ram", state
	case settings.Template_restore:
		hypervisor = state
	}
	if t.sharedRAM {
		hypervisor = append(hypervisor, spawn.File{Name: ram, File: t.RAM})
	}
	return hypervisor, vmmd
}

// templateKey covers all that a saved guest depends on. The host's boot stands for its CPU and kernel.
func (m Machine) templateKey(accel string) string {
	s, sum := m.Record.Settings, sha256.New()
	boot, _ := readfile.Regular(thisHost(m.Home).bootID, readfile.MaxSystem)
	own, current, _ := OwnKernel(m.Install, m.Home) // The start fails later, and says why.
	fmt.Fprintln(sum, string(boot), accel, s.CPUs, s.MemoryBytes, len(s.Volumes), m.template.sharedRAM, current, own.Image, own.Drivers)
	for _, path := range []string{m.hypervisor, m.Install.Kernel(), m.Install.Initramfs(), m.Install.Program(plan.Vmmd)} {
		fmt.Fprintln(sum, identify(path))
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

// identify returns a text that changes when a file is replaced or rewritten.
func identify(path string) string {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat) // The start fails later, and says why.
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano())
}

// mapsTemplates reports whether QEMU can map RAM from a file that it may not write, as it can from 8.2 on.
func (m Machine) mapsTemplates(ctx context.Context) bool {
	note, heading := m.Home.NotePath("qemu-version"), identify(m.hypervisor)+"\n"
	noted, _ := readfile.Regular(note, readfile.MaxSystem)
	version, known := bytes.CutPrefix(noted, []byte(heading))
	if !known || len(version) == 0 {
		ask := exec.CommandContext(ctx, m.hypervisor, "--version")
		ask.Env = []string{}
		version, _ = ask.Output()                                          // Then it is taken for an old one.
		_ = os.WriteFile(note, append([]byte(heading), version...), 0o600) // Or it is asked again.
	}
	var major, minor int
	_, _ = fmt.Sscanf(string(version), "QEMU emulator version %d.%d", &major, &minor)
	return major > 8 || major == 8 && minor >= 2
}
