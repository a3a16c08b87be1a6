package netcmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/secret"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/vm"
)

func secretCommand() *cobra.Command {
	return cmdutil.Parent("secret", "Store keys for --secret",
		secretSetCommand(), secretListCommand(), secretRemoveCommand())
}

func secretSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a key, read from a hidden prompt, stdin or a command, and give it to the VMs that use it",
		Example: "  quoll secret set GH_TOKEN --command 'gh auth token'",
		Args:    cmdutil.Takes(1, 1),
	}
	script := cmd.Flags().String("command", "", "store what the shell command `CMD` prints; it is run once, now")
	typedPlace := cmd.Flags().String("store", secretstore.Anywhere,
		"keep it in the `PLACE`: keyring, file, or auto for the keyring if there is one")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		name := args[0]
		if config.CheckSecretName(name) != nil {
			// It may be NAME=VALUE, so it is not repeated.
			return errors.New("give the name of a variable, such as API_KEY; " +
				"the value is read from a prompt or from stdin")
		}
		place, err := config.OneOf(secretstore.Anywhere, secretstore.InKeyring, secretstore.InFile)(*typedPlace)
		if err != nil {
			return fmt.Errorf("--store: %w", err)
		}
		var value string
		if cmd.Flags().Changed("command") {
			value, err = secret.ReadFromCommand(*script)
		} else {
			value, err = secret.Read(name)
		}
		if err != nil {
			return err
		}
		return secret.Set(m, name, value, place)
	})
	return cmd
}

type listedSecret struct {
	Name  string    `json:"name"`
	Set   time.Time `json:"set"`
	Store string    `json:"store"`
}

func secretListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List stored keys, without their values",
		Example: "  quoll secret ls",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		stored, readErr := m.Secrets()
		var list []listedSecret
		table := cmdutil.Table{{"NAME", "SET", "STORE"}}
		for _, key := range stored {
			list = append(list, listedSecret{Name: key.Name, Set: key.Set, Store: key.Store()})
			table.Add(key.Name, report.Time(key.Set), key.Store())
		}
		return cmdutil.PrintList(*asJSON, list, table, readErr)
	})
	return cmd
}

func secretRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove stored keys, also from running VMs",
		Example: "  quoll secret rm GH_TOKEN",
		Args:    cmdutil.Destroys(1, cmdutil.Unlimited),
		RunE:    cmdutil.ForEach(secret.Remove),
	}
}
