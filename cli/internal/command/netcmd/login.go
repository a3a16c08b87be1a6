package netcmd

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"quoll/cli/internal/agent"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/secret"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// takesLoginAgent requires the name of the one agent that has a login on the host.
func takesLoginAgent(cmd *cobra.Command, args []string) error {
	if err := cmdutil.Takes(1, 1)(cmd, args); err != nil || args[0] == agent.LoginPreset {
		return err
	}
	err := fmt.Errorf("only %s has a login on the host, and not %q", agent.LoginPreset, args[0])
	return hint.Wrap(err, "store another agent's key or token with `quoll secret set`; `quoll agent NAME` says which")
}

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "login codex",
		Short:     "Log in to ChatGPT once, for Codex in every VM; the tokens stay on the host",
		Example:   "  quoll login codex\n  quoll login codex --device-auth",
		Args:      takesLoginAgent,
		ValidArgs: []string{agent.LoginPreset},
	}
	var request agent.LoginRequest
	cmd.Flags().BoolVar(&request.DeviceCode, "device-auth", false, "log in with a code, in a browser on any machine")
	typedPlace := storeFlag(cmd)
	flags := cmdutil.AddFlagsOf(cmd, config.KeyImage, config.KeyCA, config.KeyResolve, config.KeyCPUs,
		config.KeyMemory, config.KeyHypervisor, config.KeyAccel)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) (err error) {
		request.Options = flags.Options()
		request.Place, err = parsePlace(*typedPlace)
		if err != nil {
			return err
		}
		return exit.UntilSignal(func(ctx context.Context) error { return agent.Login(ctx, m, request) })
	})
	return cmd
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "logout codex",
		Short:     "End that login, in running VMs too",
		Example:   "  quoll logout codex",
		Args:      takesLoginAgent,
		ValidArgs: []string{agent.LoginPreset},
		RunE: cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, _ []string) error {
			return secret.Logout(cmd.Context(), m)
		}),
	}
}

// renewerCommand is started by package boot.
func renewerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    boot.RenewerCommand + " NAME DATA STATE",
		Short:  "Renew the keys of a VM while it runs",
		Hidden: true,
		Args:   cmdutil.Takes(3, 3),
		RunE: func(_ *cobra.Command, args []string) error {
			hostLimits, err := limits.Load()
			if err != nil {
				return err
			}
			home, err := store.OpenAt(args[1], args[2])
			if err != nil {
				return err
			}
			m := vm.Manager{Home: home, Limits: hostLimits}
			sayReady := sync.OnceFunc(func() { _ = os.Stdout.Close() }) // Nothing was written to it.
			return exit.UntilSignal(func(ctx context.Context) error { return secret.Renew(ctx, m, args[0], sayReady) })
		},
	}
}
