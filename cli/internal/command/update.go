package command

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
)

func updateCommand() *cobra.Command {
	var f flags
	var r config.Removals
	cmd := &cobra.Command{
		Use: "update NAME [FLAGS] [-- CMD...]", DisableFlagsInUseLine: true, Short: "Change a VM's settings",
		Long:    "Change a VM's settings. Flags replace values and add to lists.\nGrants, secrets and ports change at once, and the rest at the next start.",
		Example: "  quoll update dev --memory 4G -p 3000 --unshare ~/old",
	}
	f.addVM(cmd)
	set := cmd.Flags()
	set.StringArrayVar(&r.Shares, "unshare", nil, "remove the share that has this `PATH` on either side")
	set.StringArrayVar(&r.Ports, "unpublish", nil, "remove the published `PORT`, by its number on either side")
	set.StringArrayVar(&r.Secrets, "unsecret", nil, "remove a secret, as `VAR[@HOST]`")
	set.StringArrayVar(&r.Volumes, "unvolume", nil, "detach the volume `NAME`, which keeps its data")
	set.StringArrayVar(&r.Includes, "uninclude", nil, "take back an --include `GLOB`")
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command, err := afterDash(cmd, args, 1)
		if err != nil {
			return err
		}
		vm, err := home.VM(args[0])
		if err != nil {
			return err
		}
		turn, old, err := takeTurn(vm)
		if err != nil {
			return err
		}
		defer turn.Close()
		s, err := f.over(cmd.Context(), home, old.ImageDigest, command, func(layers ...config.Layer) (config.Spec, error) {
			return old.Settings.Updated(r, layers...)
		})
		if err == nil {
			err = checkUpdate(home, old, s)
		}
		if err != nil {
			return err
		}
		return update(home, vm, old, f.updated(old, s), describeUpdate(set))
	})
	return cmd
}

// takeTurn returns the record, which no other command will change until the file is closed.
func takeTurn(vm store.VM) (*os.File, store.Record, error) {
	turn, err := vm.AwaitTurn()
	if err != nil {
		return nil, store.Record{}, err
	}
	record, err := vm.Record()
	if err != nil {
		return nil, record, errors.Join(err, turn.Close())
	}
	return turn, record, nil
}

// checkUpdate judges only what is new, so that a folder which has gone, or a cap that has come, does not prevent the cure.
func checkUpdate(home home, old store.Record, s config.Spec) error {
	if s.Image != old.Settings.Image {
		return errors.New("a VM's disk lies over its image, so that cannot change\nhint: create another VM, and keep data that is to move in a volume")
	} else if s.DiskBytes < old.Settings.DiskBytes {
		return fmt.Errorf("its disk can grow from %s, and cannot shrink; it takes only the space that is in use", config.Size(old.Settings.DiskBytes))
	}
	added := s.Beyond(old.Settings, home.limits.Defaults())
	for _, secret := range added.Secrets {
		if _, err := home.Secret(secret.Name); errors.Is(err, store.ErrNoSecret) && !old.Ephemeral {
			return fmt.Errorf("%w\nhint: run `quoll secret set %s` first", err, secret.Name)
		}
	}
	added.Image = s.Image
	return home.checkUsable(added)
}

func (f *flags) updated(record store.Record, s config.Spec) store.Record {
	if s.Workdir != "" {
		record.CommandFolder = s.Workdir
	} else if !slices.ContainsFunc(s.Shares, func(share config.Share) bool {
		_, inside := config.Within(share.Guest, record.CommandFolder)
		return inside
	}) {
		record.CommandFolder = ""
	}
	record.Settings = s
	record.CommandTerminal = (record.CommandTerminal || f.withTTY) && !f.without
	record.CommandStdin = (record.CommandStdin || f.interactive) && !f.noStdin
	return record
}

// describeUpdate leaves out the values of variables, which may be what the user would not have kept.
func describeUpdate(set *pflag.FlagSet) string {
	words := []string{"update"}
	set.Visit(func(flag *pflag.Flag) {
		words = append(words, "--"+flag.Name)
		if list, is := flag.Value.(pflag.SliceValue); !is {
			words = append(words, flag.Value.String())
		} else if flag.Name != "env" {
			words = append(words, list.GetSlice()...)
		}
	})
	return strings.Join(words, " ")
}

// bring stores the record and then brings a running VM to it. If that fails, it puts both back.
func bring(home home, vm store.VM, old, next store.Record, note string) (running bool, _ error) {
	to := func(record store.Record, note string) (running bool, err error) {
		machine, err := home.machine(record)
		if err == nil {
			err = vm.Save(record)
		}
		if err != nil {
			return false, err
		}
		return client.IfRunning(vm, func(session store.Session) error { return machine.Bring(vm, session, note) })
	}
	running, err := to(next, note)
	switch {
	case err != nil && running:
		if _, undoErr := to(old, "undo a failed update"); undoErr != nil {
			return true, fmt.Errorf("%s may run with a part of the change: %w\nhint: stop it and start it again", vm.Name, err)
		}
		return true, fmt.Errorf("%s is as it was: %w", vm.Name, err)
	case err == nil && !running:
		home.note(vm.Name, next.ID, audit.Event{Kind: audit.EventChange, Reason: note})
	}
	return running, err
}

// update is bring, and says what must wait for a restart.
func update(home home, vm store.VM, old, next store.Record, note string) error {
	running, err := bring(home, vm, old, next, note)
	if err != nil {
		return err
	}
	waiting := pending(vm, next)
	if running && (old.CommandTerminal != next.CommandTerminal || old.CommandStdin != next.CommandStdin) {
		waiting = config.Union(waiting, "command")
	}
	if len(waiting) > 0 {
		report.Say(fmt.Sprintf("a restart is needed for: %s\nhint: run `quoll stop %s && quoll start %[2]s`", strings.Join(waiting, ", "), vm.Name))
	}
	return nil
}

// pending returns the JSON keys of the stored settings that are not in force.
func pending(vm store.VM, stored store.Record) []string {
	inForce, _ := vm.InForce() // The caller has just read the same record.
	return append([]string{}, config.Differences(inForce.Settings, stored.Settings)...)
}
