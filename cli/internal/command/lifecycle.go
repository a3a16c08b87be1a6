package command

import (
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
	"quoll/cli/internal/install"
	"quoll/cli/internal/report"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

func (f *flags) record(home home, command []string) (store.Record, error) {
	s, err := f.spec(home, command)
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return store.Record{
		ID: hex.EncodeToString(id), Created: time.Now().UTC(), Settings: s,
		CommandFolder: startingFolder(s), CommandTerminal: f.withTTY,
	}, err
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

func create(ctx context.Context, home home, name string, record store.Record) (m boot.Machine, err error) {
	if m, err = home.machine(record); err != nil {
		return m, err
	}
	// Start checks this too. Here it spares the user a VM that could never start.
	if err := home.limits.Check(record.Settings); err != nil {
		return m, err
	}
	for _, share := range record.Settings.Shares {
		folder, err := boot.OpenShare(home.Home, share)
		if err != nil {
			return m, err
		}
		_ = folder.Close()
	}
	if _, err := home.VM(name); errors.Is(err, store.ErrNoVM) {
		if err := home.CheckNoReview(name); err != nil {
			return m, err
		}
	}
	var image store.Image
	if record.Settings.Image != spec.BaseImage {
		image, err = home.Image(record.Settings.Image)
	} else if !record.Ephemeral {
		// An upgrade replaces the installation's copy, and the VM's disk is laid over this one.
		image, err = home.AddDisk(func(disk *os.File) error { return copyFile(disk, m.Install.BaseImage()) })
	}
	if err != nil {
		return m, err
	}
	record.ImageDigest = image.Digest
	m.Record = record
	m.Claim, err = home.Create(name, record, func(path string) error { return boot.FormatDisk(ctx, path, !record.Ephemeral) })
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
				report.Say(err.Error())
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
		forced, err := client.Stop(vm, *force)
		if forced {
			report.Say(fmt.Sprintf("the stop of %s was forced, so what it had not synced is lost", name))
		}
		if claim, idle := home.claimIfIdle(name); idle && claim != nil {
			_ = claim.DropTmp() // If not, the next start does.
			claim.Release()
		}
		return err
	})
	return cmd
}

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rm NAME...", Short: "Remove VMs and their disks", Example: "  quoll rm dev", Args: takes(1, -1)}
	force := cmd.Flags().BoolP("force", "f", false, "stop a VM that is running, and pass over one that does not exist")
	cmd.RunE = forEach(func(home home, name string) error {
		vm, err := home.VM(name)
		if *force && err == nil {
			_, err = client.Stop(vm, true)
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
