package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/client"
	"quoll/cli/internal/config"
	"quoll/cli/internal/keytext"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/control"
)

func secretCommand() *cobra.Command {
	rm := &cobra.Command{
		Use: "rm NAME...", Short: "Remove stored keys, also from running VMs", Example: "  quoll secret rm GH_TOKEN", Args: destroys(1, -1),
		RunE: forEach(removeSecret),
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
		if config.CheckSecretName(name) != nil { // It may be NAME=VALUE, so do not repeat it.
			return errors.New("give the name of a variable, such as API_KEY; the value is read from a prompt or from stdin")
		}
		place, err := config.OneOf(store.Anywhere, store.InKeyring, store.InFile)(*storeText)
		if err != nil {
			return fmt.Errorf("--store: %w", err)
		}
		var value string
		if cmd.Flags().Changed("command") {
			value, err = outputOf(*script)
		} else {
			value, err = readSecret(name)
		}
		if err != nil {
			return err
		}
		return storeSecret(home, name, value, place)
	})
	return cmd
}

// storeSecret also gives the value to the VMs that use it.
func storeSecret(home home, name, value, place string) error {
	where, err := home.SetSecret(name, value, place)
	if err != nil {
		return err
	}
	report.Say("stored in " + where)
	return changeSecret(home, name, "uses it from its next request", func() (control.Change, error) { return boot.SecretChange(home.Home, name) })
}

// removeSecret takes the key from the VMs even if the store keeps it or never had it, so that a removal
// which was cut off can be run again.
func removeSecret(home home, name string) error {
	if err := config.CheckSecretName(name); err != nil {
		return err
	}
	storeErr := home.RemoveSecret(name)
	vmErr := changeSecret(home, name, "no longer sends "+name, func() (control.Change, error) { return boot.SecretRemoval(name) })
	return errors.Join(storeErr, vmErr)
}

// changeSecret sends a change to each running VM that took the secret from the store. It does so at
// once for all, so that one which does not answer holds up no other.
func changeSecret(home home, name, outcome string, makeChange func() (control.Change, error)) error {
	vms, err := home.VMs()
	errs := make([]error, len(vms))
	var changing sync.WaitGroup
	for i, vm := range vms {
		changing.Go(func() { errs[i] = changeSecretIn(vm, name, outcome, makeChange) })
	}
	changing.Wait()
	return errors.Join(err, errors.Join(errs...))
}

func changeSecretIn(vm store.VM, name, outcome string, makeChange func() (control.Change, error)) error {
	record, _ := vm.Record() // Its session may still be read.
	session, _ := vm.Session()
	if !record.Settings.HasSecret(name) && (session.Settings == nil || !session.Settings.HasSecret(name)) {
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
			change, err := makeChange()
			if err != nil {
				return err
			}
			return client.Change(vm, change)
		})
	}
	switch {
	case fromCaller:
		report.Say(fmt.Sprintf("%s keeps the value that it took from $%s; to end that, run `quoll update %[1]s --unsecret %[2]s`", vm.Name, name))
	case err != nil && vm.Supervised():
		return fmt.Errorf("%s still has the old value: %w\nhint: stop it and start it again", vm.Name, err)
	case running:
		report.Say(vm.Name + " " + outcome)
	}
	return nil
}

// outputOf leaves the command the terminal, on which it may ask for a password.
func outputOf(script string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", script)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", err
	}
	value, readErr := keytext.Read(stdout)
	_ = stdout.Close() // So that a command which prints too much ends.
	waitErr := cmd.Wait()
	if readErr == nil && waitErr != nil {
		return "", fmt.Errorf("--command failed (%v), so nothing was stored", waitErr) //nolint:errorlint // Its status is not ours.
	}
	return value, readErr
}

func readSecret(name string) (value string, _ error) {
	if !term.IsTerminal(0) {
		return keytext.Read(os.Stdin)
	}
	err := interruptible(attach.Signals(), func(ctx context.Context) (err error) {
		value, err = prompt.Hidden(ctx, fmt.Sprintf("Value of %s:", name), keytext.MaxInput)
		return err
	})
	if errors.Is(err, prompt.ErrInterrupted) {
		return "", exitStatus(attach.Status(os.Interrupt))
	}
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
