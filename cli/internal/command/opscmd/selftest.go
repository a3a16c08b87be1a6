package opscmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/vm"
	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/plan"
)

func selftestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Have a hostile guest try to break out, and let witnesses on the host judge",
		Long: "Have a hostile guest try to break out, and let witnesses on the host judge.\n" +
			"It uses none of your VMs, files or keys, and sends nothing off this machine. " +
			"The status is 1 if there was a breach.",
		Example: "  quoll selftest --quick",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	quick := cmd.Flags().Bool("quick", false, "make every check, but with few rounds and short floods")
	only := cmd.Flags().StringSlice("only", nil, "make only the `CHECK`s named")
	flags := cmdutil.AddFlagsOf(cmd, config.KeyHypervisor, config.KeyAccel)
	cmd.Flag(string(config.KeyHypervisor)).Usage = "`auto`, qemu or cloud-hypervisor"
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, _ []string) error {
		if runtime.GOOS != "linux" {
			return errors.New("no check was run: the self-test needs Linux, to seal itself and to watch processes")
		}
		record, err := configure.NewRecord(cmd.Context(), m, flags.Options(), nil)
		if err != nil {
			return err
		}
		instance, err := m.Instance(record)
		if err != nil {
			return err
		}
		args := []string{
			"-prefix=" + instance.Install.Prefix(),
			"-hypervisor=" + record.Settings.ChosenHypervisor(),
			"-accel=" + record.Settings.Accel,
			fmt.Sprintf("-quick=%t", *quick),
			fmt.Sprintf("-json=%t", *asJSON),
		}
		for _, name := range *only {
			args = append(args, "-only="+name)
		}
		return execSelftest(cmd.Context(), instance, args)
	})
	return cmd
}

// execSelftest returns only if it fails. That program gets the jails that are in force here on its stdin.
func execSelftest(ctx context.Context, instance boot.Instance, args []string) error {
	jails, err := instance.Jails(ctx)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "quoll-jails-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	if err := plan.PlanCodec.Send(link.NewWire(file, spawn.MaxMessage), jails); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := unix.Dup2(int(file.Fd()), unix.Stdin); err != nil {
		return err
	}
	program := instance.Install.Program("selftest")
	err = unix.Exec(program, append([]string{program}, args...), os.Environ())
	return fmt.Errorf("cannot run %s: %w", program, err)
}
