package netcmd

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/renewal"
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
		Use:   "set NAME",
		Short: "Store a key, read from a hidden prompt, stdin or a command, and give it to the VMs that use it",
		Example: "  quoll secret set GH_TOKEN --command 'gh auth token'\n" +
			"  quoll secret set GCP_TOKEN --command 'gcloud auth print-access-token' --every 30m",
		Args: cmdutil.Takes(1, 1),
	}
	script := cmd.Flags().String("command", "", "store what the shell command `CMD` prints")
	every := cmd.Flags().String("every", "",
		"run CMD again after `TIME`, such as 30m, and after a 401, while a VM uses the key")
	typedPlace := storeFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		name := args[0]
		if config.CheckSecretName(name) != nil {
			// It may be NAME=VALUE, so it is not repeated.
			return errors.New("give the name of a variable, such as API_KEY; " +
				"the value is read from a prompt or from stdin")
		}
		place, err := parsePlace(*typedPlace)
		if err != nil {
			return err
		}
		entry := secretstore.Entry{Place: place}
		switch {
		case cmd.Flags().Changed("every"):
			entry.Value, entry.Renewal, err = secret.ReadRenewable(m, *script, *every)
		case cmd.Flags().Changed("command"):
			entry.Value, err = secret.ReadFromCommand(*script)
		default:
			entry.Value, err = secret.Read(name)
		}
		if err != nil {
			return err
		}
		return secret.SetEntry(m, name, entry)
	})
	return cmd
}

func storeFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("store", secretstore.Anywhere,
		"keep it in the `PLACE`: keyring, file, or auto for the keyring if there is one")
}

func parsePlace(text string) (string, error) {
	place, err := config.OneOf(secretstore.Anywhere, secretstore.InKeyring, secretstore.InFile)(text)
	if err != nil {
		return "", fmt.Errorf("--store: %w", err)
	}
	return place, nil
}

type listedSecret struct {
	Name  string    `json:"name"`
	Set   time.Time `json:"set"`
	Store string    `json:"store"`
	// Renewed says how, for a key that expires, and Failure why the last try has failed.
	Renewed string `json:"renewed,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func listSecret(key secretstore.Secret) listedSecret {
	listed := listedSecret{Name: key.Name, Set: key.Set, Store: key.Store()}
	switch r := key.Renewal; {
	case r == nil:
		return listed
	case renewal.IsLost(key):
		listed.Renewed = "no longer; run `quoll login codex`"
	case r.Login != nil:
		listed.Renewed = "as the login of " + r.Login.Email
	default:
		listed.Renewed = "every " + r.Command.Every().String()
	}
	listed.Failure = key.Renewal.Failure
	return listed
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
		anyRenewed := slices.ContainsFunc(stored, func(key secretstore.Secret) bool { return key.Renewal != nil })
		if anyRenewed {
			table[0] = append(table[0], "RENEWED", "FAILURE")
		}
		for _, key := range stored {
			listed := listSecret(key)
			list = append(list, listed)
			cells := []string{key.Name, report.Time(key.Set), key.Store()}
			if anyRenewed {
				cells = append(cells, listed.Renewed, listed.Failure)
			}
			table.Add(cells...)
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
