package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

func selftestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "selftest", Args: takes(0, 0), Example: "  quoll selftest --quick",
		Short: "Have a hostile guest try to break out, and let witnesses on the host judge",
		Long: "Have a hostile guest try to break out, and let witnesses on the host judge.\n" +
			"It uses none of your VMs, files or keys, and sends nothing off this machine. The status is 1 if there was a breach.",
	}
	asJSON := jsonFlag(cmd)
	quick := cmd.Flags().Bool("quick", false, "make every check, but with few rounds and short floods")
	only := cmd.Flags().StringSlice("only", nil, "make only the `CHECK`s named")
	var layer config.Layer
	cmd.Flags().StringVar(&layer.Hypervisor, "hypervisor", "", "`auto`, qemu or cloud-hypervisor")
	cmd.Flags().StringVar(&layer.Accel, "accel", "", "`auto`, kvm or tcg (emulation)")
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, _ []string) error {
		if runtime.GOOS != "linux" {
			return errors.New("no check was run: the self-test needs Linux, to seal itself and to watch processes")
		}
		record, err := (&flags{Layer: layer}).record(cmd.Context(), home, nil)
		if err != nil {
			return err
		}
		machine, err := home.machine(record)
		if err != nil {
			return err
		}
		s := record.Settings
		args := []string{"-prefix=" + machine.Install.Prefix(), "-hypervisor=" + s.ChosenHypervisor(), "-accel=" + s.Accel, fmt.Sprint("-quick=", *quick), fmt.Sprint("-json=", *asJSON)}
		for _, name := range *only {
			args = append(args, "-only="+name)
		}
		return becomeSelftest(cmd.Context(), machine, args)
	})
	return cmd
}

// becomeSelftest returns only if it fails. That program gets the jails that are in force here on its stdin.
func becomeSelftest(ctx context.Context, machine boot.Machine, args []string) error {
	jails, err := machine.Jails(ctx)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "quoll-jails-")
	if err != nil {
		return err
	}
	defer file.Close()
	err = cmp.Or(os.Remove(file.Name()), plan.PlanCodec.Send(link.NewWire(file, spawn.MaxMessage), jails))
	if _, seekErr := file.Seek(0, io.SeekStart); cmp.Or(err, seekErr) != nil {
		return cmp.Or(err, seekErr)
	}
	program := machine.Install.Program("selftest")
	if err = unix.Dup2(int(file.Fd()), 0); err == nil {
		err = unix.Exec(program, append([]string{program}, args...), os.Environ())
	}
	return fmt.Errorf("cannot run %s: %w", program, err)
}
