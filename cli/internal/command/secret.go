package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/report"
	"quoll/cli/internal/spec"
	"quoll/cli/internal/store"
)

func secretCommand() *cobra.Command {
	rm := &cobra.Command{
		Use: "rm NAME...", Short: "Remove stored keys", Example: "  quoll secret rm GH_TOKEN", Args: destroys(1, -1),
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
	return group("secret", "Store keys for --secret", secretSetCommand(), ls, rm)
}

func secretSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME", Short: "Store a key, read from a hidden prompt, stdin or a command, and give it to the VMs that use it",
		Example: "  quoll secret set GH_TOKEN --command 'gh auth token'", Args: takes(1, 1),
	}
	script := cmd.Flags().String("command", "", "store what the shell command `CMD` prints; it is run once, now")
	storeText := cmd.Flags().String("store", store.Anywhere, "keep it in the `PLACE`: keyring, file, or auto for the keyring if there is one")
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) (err error) {
		name := args[0]
		if spec.CheckSecretName(name) != nil { // It may be NAME=VALUE, so do not repeat it.
			return errors.New("give the name of a variable, such as API_KEY; the value is read from a prompt or from stdin")
		}
		place, err := spec.OneOf(store.Anywhere, store.InKeyring, store.InFile)(*storeText)
		if err != nil {
			return fmt.Errorf("--store: %w", err)
		}
		var value []byte
		if cmd.Flags().Changed("command") {
			value, err = outputOf(*script)
		} else {
			value, err = readSecret(name)
		}
		if err != nil {
			return err
		}
		where, err := home.SetSecret(name, string(value), place)
		if err != nil {
			return err
		}
		report.Say("stored in " + where)
		vms, err := home.VMs()
		for _, vm := range vms {
			err = errors.Join(err, renewSecret(home, vm, name))
		}
		return err
	})
	return cmd
}

// renewSecret gives a running VM the stored value, if that is where it got the last.
func renewSecret(home home, vm store.VM, name string) error {
	record, _ := vm.Record() // One that cannot be read has no secrets.
	if inForce, _ := vm.InForce(); !record.Settings.HasSecret(name) && !inForce.Settings.HasSecret(name) {
		return nil
	}
	running, fromCaller := false, false
	turn, err := vm.AwaitTurn()
	if err == nil {
		defer turn.Close()
		running, err = client.IfRunning(vm, func(session store.Session) error {
			if fromCaller = slices.Contains(session.CallersSecrets, name); fromCaller {
				return nil
			}
			change, err := boot.SecretChange(home.Home, name)
			if err != nil {
				return err
			}
			return client.Change(vm, change)
		})
	}
	switch {
	case fromCaller:
		report.Say(fmt.Sprintf("%s keeps the value that it took from $%s", vm.Name, name))
	case err != nil && vm.Supervised():
		return fmt.Errorf("%s still has the old value: %w\nhint: stop it and start it again", vm.Name, err)
	case running:
		report.Say(vm.Name + " uses it from its next request")
	}
	return nil
}

// outputOf leaves the command the terminal, on which it may ask for a password.
func outputOf(script string) ([]byte, error) {
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", script)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	value, _ := io.ReadAll(io.LimitReader(stdout, 2*store.MaxSecret)) // Wait says what went wrong.
	_ = stdout.Close()
	if err := cmd.Wait(); err != nil {
		return nil, fmt.Errorf("--command failed (%v), so nothing was stored", err) //nolint:errorlint // Its status is not ours.
	}
	return value, nil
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
		Name  string    `json:"name"`
		Set   time.Time `json:"set"`
		Store string    `json:"store"`
	}
	secrets, unreadable := home.Secrets()
	list, rows := []listed{}, [][]string{{"NAME", "SET", "STORE"}}
	for _, secret := range secrets {
		list, rows = append(list, listed{secret.Name, secret.Set, secret.Store()}), append(rows, []string{secret.Name, when(secret.Set), secret.Store()})
	}
	return printList(asJSON, list, rows, unreadable)
}
