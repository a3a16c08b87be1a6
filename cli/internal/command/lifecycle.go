package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/images"
	"quoll/cli/internal/install"
	"quoll/cli/internal/report"
	"quoll/cli/internal/service"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

func (f *flags) record(home home, command []string) (store.Record, error) {
	own, err := spec.ReadSettings(home.ConfigPath("settings.toml"))
	if err != nil {
		return store.Record{}, err
	}
	s, err := f.over(home, command, func(layers ...spec.Layer) (spec.Spec, error) {
		return home.limits.Defaults().With(append([]spec.Layer{own}, layers...)...)
	})
	return store.Record{
		ID: newID(), Created: time.Now().UTC(), Settings: s,
		CommandFolder: startingFolder(s), CommandTerminal: f.withTTY, CommandStdin: f.interactive,
	}, err
}

func newID() string {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return hex.EncodeToString(id)
}

// findRunning returns the settings that are in force.
func findRunning(home home, name string) (store.VM, store.Record, error) {
	vm, err := home.VM(name)
	if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.InForce()
	if err == nil && !vm.Supervised() {
		err = notRunning(name)
	}
	return vm, record, err
}

func find(home home, name string) (store.VM, store.Record, error) {
	vm, err := home.VM(name)
	if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.Record()
	return vm, record, err
}

func createCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use: "create NAME [FLAGS] [-- CMD...]", DisableFlagsInUseLine: true,
		Short:   "Define a VM that keeps its disk, without booting it",
		Long:    "Define a VM that keeps its disk, without booting it.\nWith a CMD, the VM runs it at each start and stops when it ends. With none, it waits for `quoll exec`.",
		Example: "  quoll create dev --share .:rw --allow github.com && quoll start dev",
	}
	f.addVM(cmd)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command, err := afterDash(cmd, args, 1)
		if err != nil {
			return err
		}
		record, err := f.record(home, command)
		if err != nil {
			return err
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			machine, err := create(ctx, home, args[0], record)
			if err == nil {
				machine.Claim.Release()
			}
			return err
		})
	})
	return cmd
}

func (h home) machine(record store.Record) (boot.Machine, error) {
	installation, err := install.Find()
	return boot.Machine{Install: installation, Limits: h.limits, Home: h.Home, Record: record}, err
}

// checkUsable spares the user a VM that could never start. Start checks all of it again.
func (h home) checkUsable(s spec.Spec) error {
	errs := []error{h.limits.Check(s)}
	for _, share := range s.Shares {
		folder, err := boot.OpenShare(h.Home, share)
		errs, _ = append(errs, err), folder.Close()
	}
	for _, volume := range s.Volumes {
		_, err := h.Volume(volume.Name)
		errs = append(errs, err)
	}
	return cmp.Or(errs...)
}

func create(ctx context.Context, home home, name string, record store.Record) (m boot.Machine, err error) {
	if m, err = home.machine(record); err != nil {
		return m, err
	}
	if err := cmp.Or(spec.CheckVMName(name), home.checkUsable(record.Settings)); err != nil {
		return m, err
	}
	if _, err := home.VM(name); errors.Is(err, store.ErrNoVM) {
		if err := home.CheckNoReview(name); err != nil {
			return m, err
		}
	}
	if err := home.pullIfAbsent(ctx, record.Settings); err != nil {
		return m, err
	}
	disks := home.Disks()
	defer disks.Close()
	var image store.Image
	if record.Settings.Image != spec.BaseImage {
		if err = disks.Hold(); err == nil {
			image, err = images.Find(home.Home, record.Settings.Image)
		}
	} else if !record.Ephemeral {
		// An upgrade replaces the installation's copy, and the VM's disk is laid over this one.
		image.Disk, err = disks.Add(func(disk *os.File) error { return copyFile(disk, m.Install.BaseImage()) })
	}
	if err != nil {
		return m, err
	}
	m.Record.ImageDigest, m.Record.ImageConfig = image.Digest, image.Config
	m.Claim, err = home.Create(name, m.Record, func(path string) error { return boot.FormatDisk(ctx, path, !record.Ephemeral) })
	return m, err
}

func copyFile(to io.Writer, path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	_, err = io.Copy(to, from)
	return err
}

// forEach acts on every name, whatever becomes of the others.
func forEach(act func(home home, name string) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, names []string) (result error) {
		for _, name := range names {
			err := act(home, name)
			if _, interrupted := errors.AsType[exitStatus](err); interrupted {
				return err
			} else if err != nil {
				complain(err.Error())
				result = exitStatus(statusFailed)
			}
		}
		return result
	})
}

func startCommand() *cobra.Command {
	return &cobra.Command{
		Use: "start NAME...", Short: "Boot VMs, and return when they are ready", Example: "  quoll start dev",
		Args: takes(1, -1),
		RunE: forEach(func(home home, name string) error {
			vm, record, err := find(home, name)
			if err != nil {
				return err
			}
			if err = interruptible(attach.Signals(), func(ctx context.Context) error { return start(ctx, home, vm, record) }); err != nil {
				return fmt.Errorf("cannot start %s: %w", name, err)
			}
			return nil
		}),
	}
}

func start(ctx context.Context, home home, vm store.VM, record store.Record) error {
	machine, err := home.machine(record)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		switch client.Status(vm).State {
		case control.Running:
			return nil
		case client.Unresponsive:
			return errors.New("its supervisor does not answer")
		}
		claim, err := vm.Claim(client.StopTime)
		if errors.Is(err, store.ErrBusy) {
			continue // Another command is starting or stopping it.
		} else if err != nil {
			return err
		}
		// Read again: whoever changes it from now on finds the VM claimed, and tells its supervisor.
		machine.Claim = claim
		if machine.Record, err = vm.Record(); err != nil {
			claim.Release()
			return err
		}
		supervisor, err := machine.Start(ctx)
		if claim.Release(); err == nil {
			supervisor.Detach()
		}
		return err
	}
	return ctx.Err()
}

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "stop NAME...", Short: "Shut VMs down, and return when they have ended", Example: "  quoll stop dev", Args: takes(1, -1),
	}
	force := cmd.Flags().BoolP("force", "f", false, "cut the power; what the guest has not synced is lost")
	cmd.RunE = forEach(func(home home, name string) error {
		vm, err := home.VM(name)
		if err != nil {
			return err
		}
		return stop(home, vm, *force)
	})
	return cmd
}

func stop(home home, vm store.VM, force bool) error {
	forced, err := client.Stop(vm, force)
	if forced {
		report.Say(fmt.Sprintf("the stop of %s was forced, so what it had not synced is lost", vm.Name))
	}
	if claim, idle := home.claimIfIdle(vm.Name); idle && claim != nil {
		_ = claim.DropTmp() // If not, the next start does.
		claim.Release()
	}
	return err
}

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Remove VMs and their disks", Example: "  quoll rm dev", Args: takes(1, -1)}
	force := cmd.Flags().BoolP("force", "f", false, "stop a VM that is running, and pass over one that does not exist")
	cmd.RunE = forEach(func(home home, name string) error {
		vm, err := home.VM(name)
		if *force && err == nil {
			_, err = client.Stop(vm, true)
		}
		if err == nil && !vm.Supervised() {
			// The service first, since one without its VM would fail at each login.
			if err = (service.Service{VM: name, Home: home.Home}).Uninstall(context.Background()); errors.Is(err, service.ErrAbsent) {
				err = nil
			}
		}
		var claim *store.Claim
		if err == nil {
			claim, err = vm.Claim(client.StopTime)
		}
		switch {
		case *force && (errors.Is(err, store.ErrNoVM) || errors.Is(err, os.ErrNotExist)):
			return nil
		case errors.Is(err, store.ErrBusy):
			return fmt.Errorf("%s is running\nhint: stop it first, or use `quoll rm -f %[1]s`", name)
		case err != nil:
			return err
		}
		if err := claim.Remove(); err != nil {
			return err
		}
		home.reportReview(name)
		return nil
	})
	return cmd
}
