package boot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	"quoll/cli/internal/config"
	"quoll/cli/internal/hypervisor"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/templatestore"
	"quoll/internal/readfile"
	planschema "quoll/schemas/plan"
	"quoll/schemas/settings"
)

// templatesVariable has every VM boot its kernel if it is "off".
const templatesVariable = "QUOLL_TEMPLATES"

// A template is a saved guest, and the part that it plays in an attempt. The zero template plays none.
type template struct {
	files     templatestore.Template
	use       settings.Template
	sharedRAM bool

	// withRoot says that the guest has mounted one image and a new disk, so it serves only VMs of that image.
	withRoot bool
}

// restoreOrBoot starts the VM from a template if it can, having saved one if need be, and otherwise boots it.
func (a attempt) restoreOrBoot(ctx context.Context) (*Supervisor, planschema.Outcome, error) {
	cold := a
	if a.Record.Settings.ChosenHypervisor() != settings.QEMU || os.Getenv(templatesVariable) == "off" {
		return cold.run(ctx)
	}
	// Pages that are mapped from a file are never given back, which only a short run can afford.
	sharedRAM := a.IsBrief && hypervisor.MapsTemplates(ctx, a.Home, a.hypervisorPath)
	warm := a
	warm.template = template{use: settings.Template_restore, sharedRAM: sharedRAM}
	warm.template.withRoot = a.FillsDisk && warm.imageEarnsTemplate()
	key := warm.templateKey()
	saved, err := a.Home.Template(key)
	savedNow := errors.Is(err, os.ErrNotExist) && a.hasSpaceForTemplate()
	if savedNow {
		outcome, saveErr := warm.saveTemplate(ctx, key)
		isPlain := !sharedRAM && !warm.template.withRoot
		kvmFailed := a.accel == "kvm" && outcome.SilentGuest && !outcome.Violated && isPlain
		if kvmFailed || ctx.Err() != nil {
			// A boot would do no better.
			if saveErr == nil {
				saveErr = context.Cause(ctx)
			}
			return nil, outcome, saveErr
		}
		if outcome.Error != "" {
			a.Home.GiveUpTemplate(key, saveErr)
		}
		saved, err = a.Home.Template(key)
	}
	if err != nil {
		return cold.run(ctx)
	}
	defer saved.Close()
	warm.template.files = saved
	supervisor, outcome, warmErr := warm.run(ctx)
	if !outcome.SilentGuest || ctx.Err() != nil {
		return supervisor, outcome, warmErr
	}
	a.Home.RemoveTemplate(key)
	supervisor, outcome, err = cold.run(ctx)
	if savedNow && err == nil {
		a.Home.GiveUpTemplate(key, warmErr) // Another would be no better than this new one.
	}
	return supervisor, outcome, err
}

// imageEarnsTemplate reports whether the image has a template of its own, or is run often enough to be given one. To
// save one costs as much as it spares about twenty starts.
func (a attempt) imageEarnsTemplate() bool {
	a.template.withRoot = true
	key := a.templateKey()
	saved, err := a.Home.Template(key)
	if err == nil {
		saved.Close()
		return true
	}
	return errors.Is(err, os.ErrNotExist) && a.Home.NoteMissingTemplate(key) && a.hasSpaceForTemplate()
}

// saveTemplate runs a VM that has this one's hardware, perhaps its image, and nothing else of it, until its agent
// answers.
func (a attempt) saveTemplate(ctx context.Context, key string) (planschema.Outcome, error) {
	defer a.RunLock.LockPreparing().Close()
	spec := a.Record.Settings
	hardware := config.Spec{
		CPUs:        spec.CPUs,
		MemoryBytes: spec.MemoryBytes,
		Hypervisor:  spec.Hypervisor,
		Accel:       spec.Accel,
		Volumes:     make([]config.Volume, len(spec.Volumes)+len(spec.Tools)),
	}
	blank := attempt{Instance: a.Instance, hypervisorPath: a.hypervisorPath, accel: a.accel}
	blank.FillsDisk = false
	blank.Record = store.Record{Ephemeral: true, Settings: hardware}
	var outcome planschema.Outcome
	err := a.Home.AddTemplate(key, func(lock *store.RunLock, files templatestore.Template) (err error) {
		blank.RunLock = lock
		blank.template = a.template
		blank.template.use = settings.Template_save
		blank.template.files = files
		if blank.template.withRoot {
			blank.Record.ImageDigest = a.Record.ImageDigest
			if err := makeTemplateDisk(ctx, files.Disk, spec.DiskBytes); err != nil {
				return err
			}
		}
		if blank.template.sharedRAM {
			if err := files.RAM.Truncate(spec.MemoryBytes); err != nil {
				return err
			}
			// QEMU opens it again, and under root it runs as nobody.
			if err := files.RAM.Chmod(0o606); err != nil {
				return err
			}
		}
		var supervisor *Supervisor
		supervisor, outcome, err = blank.run(ctx)
		if err != nil {
			return err
		}
		supervisor.End()
		return nil
	})
	return outcome, err
}

// templateKey covers all that a saved guest depends on. The host's boot id stands for its CPU and kernel.
func (a attempt) templateKey() string {
	spec := a.Record.Settings
	bootID, _ := readfile.Regular(hypervisor.BootIDPath, readfile.MaxSystem) // Without one, the rest must do.
	own, current, _ := OwnKernel(a.Install, a.Home)                          // The start fails later, and says why.
	sum := sha256.New()
	disks := len(spec.Volumes) + len(spec.Tools)
	fmt.Fprintln(sum, string(bootID), a.accel, spec.CPUs, spec.MemoryBytes, disks, a.template.sharedRAM,
		current, own.Image, own.Drivers)
	if a.template.withRoot {
		fmt.Fprintln(sum, spec.DiskBytes, hypervisor.FileIdentity(a.ImagePath()))
	}
	vmmd := a.Install.Program(planschema.Vmmd)
	for _, path := range []string{a.hypervisorPath, a.Install.Kernel(), a.Install.Initramfs(), vmmd} {
		fmt.Fprintln(sum, hypervisor.FileIdentity(path))
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}
