package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/report"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
)

func secretCommand() *cobra.Command {
	set := &cobra.Command{
		Use: "set NAME", Short: "Store a key, read from a hidden prompt or from stdin",
		Example: "  gh auth token | quoll secret set GH_TOKEN", Args: takes(1, 1),
		RunE: withHome(func(home home, _ *cobra.Command, args []string) error {
			if spec.CheckSecretName(args[0]) != nil { // It may be NAME=VALUE, so do not repeat it.
				return errors.New("give the name of a variable, such as API_KEY; the value is read from a prompt or from stdin")
			}
			value, err := readSecret(args[0])
			if err != nil {
				return err
			}
			path, err := home.SetSecret(args[0], string(value))
			if err == nil {
				report.Say(fmt.Sprintf("stored in %s, which only you can read; VMs get it at their next start", path))
			}
			return err
		}),
	}
	rm := &cobra.Command{
		Use: "rm NAME...", Short: "Remove stored keys", Example: "  quoll secret rm GH_TOKEN", Args: takes(1, -1),
		RunE: forEach(func(home home, name string) error {
			if err := spec.CheckSecretName(name); err != nil {
				return err
			}
			return home.RemoveSecret(name)
		}),
	}
	ls := &cobra.Command{Use: "ls", Short: "List stored keys, without their values", Example: "  quoll secret ls", Args: takes(0, 0)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error { return listSecrets(home, *asJSON) })
	return group("secret", "Store keys for --secret", set, ls, rm)
}

func readSecret(name string) ([]byte, error) {
	before, notTerminal := term.GetState(0)
	if notTerminal != nil {
		return io.ReadAll(io.LimitReader(os.Stdin, 2*store.MaxSecret))
	}
	defer func() {
		_ = term.Restore(0, before) // After Ctrl-C, the echo would stay off.
		fmt.Fprintln(os.Stderr)
	}()
	fmt.Fprintf(os.Stderr, "Value of %s: ", name)
	var value []byte
	err := interruptible(attach.Signals(), func(ctx context.Context) error {
		typed, failed := make(chan []byte, 1), make(chan error, 1)
		go func() {
			line, err := term.ReadPassword(0)
			typed <- line
			failed <- err
		}()
		select {
		case value = <-typed:
			return <-failed
		case <-ctx.Done():
			return nil
		}
	})
	return value, err
}

func listSecrets(home home, asJSON bool) error {
	type listed struct {
		Name string    `json:"name"`
		Set  time.Time `json:"set"`
	}
	secrets, unreadable := home.Secrets()
	list, rows := []listed{}, [][]string{{"NAME", "SET"}}
	for _, secret := range secrets {
		list, rows = append(list, listed{secret.Name, secret.Set}), append(rows, []string{secret.Name, when(secret.Set)})
	}
	if asJSON {
		return errors.Join(printJSON(list), unreadable)
	}
	return errors.Join(printTable(rows), unreadable)
}
