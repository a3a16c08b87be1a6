package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/client"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

func snapshotCommand() *cobra.Command {
	create := &cobra.Command{
		Use: "create NAME [SNAPSHOT]", Args: takes(1, 2), Example: "  quoll snapshot create dev before-upgrade",
		Short: "Keep a copy of a VM's disk as it is now, also while it runs, and print the snapshot's name",
		RunE: withKeptVM(func(ctx context.Context, home home, vm store.VM, record store.Record, args []string) error {
			name, err := home.addSnapshot(ctx, vm, record, strings.Join(args, ""), diskNow(ctx, vm))
			if err == nil {
				home.note(vm.Name, record.ID, audit.Event{Kind: audit.EventChange, Reason: "snapshot create " + name})
				_, err = fmt.Println(name)
			}
			return err
		}),
	}
	ls := &cobra.Command{Use: "ls [NAME]", Short: "List the snapshots of one VM, or of all", Example: "  quoll snapshot ls dev", Args: takes(0, 1)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, args []string) error { return listSnapshots(home, args, *asJSON) })
	restore := &cobra.Command{
		Use: "restore NAME SNAPSHOT", Args: destroys(2, 2), Example: "  quoll snapshot restore dev before-upgrade",
		Short: "Put a VM's disk back as it was, and keep the present one as a snapshot; a VM that runs is restarted",
	}
	discard := restore.Flags().Bool("discard", false, "keep no snapshot of the disk that is replaced")
	restore.RunE = withKeptVM(func(ctx context.Context, home home, vm store.VM, record store.Record, args []string) error {
		return restoreSnapshot(ctx, home, vm, record, args[0], !*discard)
	})
	rm := &cobra.Command{
		Use: "rm NAME SNAPSHOT...", Short: "Remove snapshots", Example: "  quoll snapshot rm dev before-upgrade", Args: destroys(2, -1),
		RunE: withKeptVM(func(_ context.Context, _ home, vm store.VM, _ store.Record, names []string) (err error) {
			for _, name := range names {
				err = errors.Join(err, vm.RemoveSnapshot(name))
			}
			return err
		}),
	}
	return group("snapshot", "Keep copies of a VM's disk, and go back to them", create, ls, restore, rm)
}

// withKeptVM gives act the VM that the first argument names, with its turn taken, and the other arguments.
func withKeptVM(act func(context.Context, home, store.VM, store.Record, []string) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, args []string) error {
		vm, err := home.VM(args[0])
		if err != nil {
			return err
		}
		turn, record, err := takeTurn(vm)
		if err != nil {
			return err
		}
		defer turn.Close()
		if record.Ephemeral {
			return errOneRun(vm.Name)
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error { return act(ctx, home, vm, record, args[1:]) })
	})
}

func errOneRun(name string) error {
	return fmt.Errorf("%s lasts for one run\nhint: make a VM to keep with `quoll create`", name)
}

// copyingDisk runs work with every clone of a VM locked, so that each has the same base as on the disk that is copied.
func (h home) copyingDisk(ctx context.Context, vm store.VM, record store.Record, work func([]*clone.Clone) error) error {
	var lock func(shares []config.Share, locked []*clone.Clone) error
	lock = func(shares []config.Share, locked []*clone.Clone) error {
		if len(shares) == 0 {
			return work(locked)
		}
		err := h.withClone(ctx, h.Clone(vm.Name, shares[0].Key()), func(c *clone.Clone) error { return lock(shares[1:], append(locked, c)) })
		if errors.Is(err, clone.ErrNoClone) {
			return lock(shares[1:], locked)
		}
		return err
	}
	return lock(record.Settings.Clones(), nil)
}

// diskNow copies a VM's disk, which a guest that runs is asked to freeze meanwhile.
func diskNow(ctx context.Context, vm store.VM) store.Filler {
	return func(disk *os.File) error {
		fill := store.CopyOf(ctx, vm.DiskPath())
		running, err := client.IfRunning(vm, func(store.Session) error {
			if err := client.CheckNotPaused(vm); err != nil {
				return err
			}
			frozen, err := client.Freeze(ctx, vm)
			if err != nil {
				return fmt.Errorf("the guest did not freeze its disk: %w\nhint: stop it first", err)
			}
			defer frozen.Close()
			return fill(disk)
		})
		if running {
			return err
		}
		return cmp.Or(disk.Truncate(0), fill(disk)) // It may have stopped in the middle of a copy.
	}
}

// addSnapshot returns its name, which is the next number if none is given.
func (h home) addSnapshot(ctx context.Context, vm store.VM, record store.Record, name string, fill store.Filler) (string, error) {
	err := h.copyingDisk(ctx, vm, record, func(clones []*clone.Clone) (err error) {
		if name, err = vm.AddSnapshot(name, fill); err != nil {
			return err
		}
		existing, _ := vm.Snapshots() // One that cannot be read cannot be restored.
		for _, c := range clones {
			err = errors.Join(err, c.NoteSnapshots(name, existing))
		}
		return err
	})
	return name, err
}

// replacedPrefix and a number name the snapshot of a disk that a restore has replaced.
const replacedPrefix = "before-restore-"

// replaceDisk leaves the disk and the snapshots as they were if it fails.
func (h home) replaceDisk(ctx context.Context, claim *store.Claim, record store.Record, with store.Snapshot, keep bool) error {
	if !keep || claim.Disk == nil {
		return claim.ReplaceDisk(store.CopyOf(ctx, with.DiskPath))
	}
	kept, err := h.addSnapshot(ctx, claim.VM, record, claim.NextSnapshotName(replacedPrefix), store.CopyOf(ctx, claim.DiskPath()))
	if err != nil {
		return fmt.Errorf("cannot keep the present disk as a snapshot: %w\nhint: make room and try again, or give that disk up with --discard", err)
	}
	if err := claim.ReplaceDisk(store.CopyOf(ctx, with.DiskPath)); err != nil {
		if claim.HasDisk() {
			err = errors.Join(err, claim.RemoveSnapshot(kept))
		}
		return err
	}
	report.Say(fmt.Sprintf("the disk as it was is kept as the snapshot %s\nhint: `quoll snapshot restore %s %[1]s` brings it back", kept, claim.Name))
	return nil
}

func restoreSnapshot(ctx context.Context, home home, vm store.VM, record store.Record, name string, keep bool) error {
	snapshot, err := vm.Snapshot(name)
	if err != nil {
		return err
	}
	running := vm.Supervised()
	if err := stop(home, vm); err != nil {
		return err
	}
	claim, err := vm.Claim(client.StopTime)
	if err != nil {
		return err
	}
	err = home.replaceDisk(ctx, claim, record, snapshot, keep)
	if err == nil {
		err = home.eachClone(context.WithoutCancel(ctx), vm.Name, record.Settings, func(c *clone.Clone) error { return c.FollowSnapshot(snapshot.Name) })
	}
	if claim.Release(); err == nil {
		home.note(vm.Name, record.ID, audit.Event{Kind: audit.EventChange, Reason: "snapshot restore " + snapshot.Name})
	}
	if running {
		err = errors.Join(err, start(ctx, home, vm, record))
	}
	return err
}

func listSnapshots(home home, names []string, asJSON bool) error {
	type listed struct {
		VM        string    `json:"vm"`
		Name      string    `json:"name"`
		Created   time.Time `json:"created"`
		UsedBytes int64     `json:"used_bytes"`
	}
	vms, err := home.VMs()
	if len(names) > 0 {
		vms = make([]store.VM, 1)
		vms[0], err = home.VM(names[0])
	}
	if err != nil {
		return err
	}
	var list []listed
	rows := [][]string{{"VM", "SNAPSHOT", "CREATED", "USED"}}
	for _, vm := range vms {
		snapshots, unreadable := vm.Snapshots()
		err = errors.Join(err, unreadable)
		for _, s := range snapshots {
			used := store.Used(s.DiskPath)
			list, rows = append(list, listed{vm.Name, s.Name, s.Created, used}), append(rows, []string{vm.Name, s.Name, when(s.Created), config.Size(used)})
		}
	}
	return printList(asJSON, list, rows, err)
}
