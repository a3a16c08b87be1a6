package keys

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
)

func setSecret(lab *harness.Lab, name, input string) error {
	withInput := func(cmd *exec.Cmd) { cmd.Stdin = strings.NewReader(input) }
	return lab.QuollWith(withInput, "secret", "set", name).Err()
}

// storedSecret returns the value that quoll has stored under a name, or "" if there is none.
func storedSecret(lab *harness.Lab, name string) string {
	data, err := os.ReadFile(lab.Path("state/secrets", name+".json"))
	if err != nil {
		return ""
	}
	var record struct{ Value string }
	if err := json.Unmarshal(data, &record); err != nil {
		return ""
	}
	return record.Value
}

// Removal checks that `quoll secret rm` takes a key from a VM that is running.
func Removal(lab *harness.Lab) (report.Finding, error) {
	api, err := startProvider(lab, "STORED_KEY")
	if err != nil {
		return report.Finding{}, err
	}
	defer api.server.Close()
	if err := lab.CreateVolume("removal"); err != nil {
		return report.Finding{}, err
	}
	flags := append(api.flags(), "--secret", "STORED_KEY@"+api.origin)
	vm, err := lab.Boot("removal", "removal", harness.IdleScript, flags...)
	if err != nil {
		return report.Finding{}, err
	}
	defer vm.End()

	useKey := append([]string{"sh", "-c", `KEY=$STORED_KEY exec "$@"`, "sh"}, api.attackCommand("use-key")...)
	if err := lab.Exec(vm, useKey...).Err(); err != nil {
		return report.Finding{}, err
	}
	if err := api.AwaitControl(lab.Key, 1); err != nil {
		return report.Finding{}, err
	}
	api.Reset()
	if err := lab.Quoll("secret", "rm", "STORED_KEY").Err(); err != nil {
		return report.Finding{}, err
	}
	result := lab.Exec(vm, useKey...)

	var breaches report.Breaches
	breaches.AddIf(api.Saw(lab.Key), "a running VM sent a key that had been removed")
	const evidence = "the origin got the key before `secret rm`, and not after"
	return breaches.Finding(harness.ParseAttempts(result.Stdout), evidence), result.Err()
}

// Entry checks that `quoll secret set` stores exactly the key, or nothing.
func Entry(lab *harness.Lab) (report.Finding, error) {
	if err := lab.Prepare(); err != nil {
		return report.Finding{}, err
	}
	const name = "ENTERED"
	defer lab.Quoll("secret", "rm", name)

	twoLines := lab.Key[:20] + "\r" + lab.Key[20:] + "\r"
	leftOver, firstErr := pasteSecret(lab, name, twoLines)
	var breaches report.Breaches
	breaches.AddIf(leftOver, "the rest of a paste was left for the shell")
	breaches.AddIf(storedSecret(lab, name) != "", "a part of a paste was stored as the key")

	marked := []string{
		"\uFEFF" + lab.Key + "\r\n", // This has a byte order mark.
		lab.Key + "\u200b",          // This has a zero-width space.
		"\xff\xfe" + strings.Join(strings.Split(lab.Key+"\r\n", ""), "\x00") + "\x00", // This is UTF-16.
	}
	for _, input := range marked {
		// After an error, the other inputs may still show a breach.
		if err := setSecret(lab, name, input); firstErr == nil {
			firstErr = err
		}
		stored := storedSecret(lab, name)
		breaches.AddIf(stored != "" && stored != lab.Key,
			"a key was stored with a mark, so the real one would pass unscrubbed")
	}
	const evidence = "keys with invisible marks were stored clean; a paste of two lines was read whole, and refused"
	return breaches.Finding(1+len(marked), evidence), firstErr
}

// pasteSecret pastes a text at the prompt of `quoll secret set`. It reports whether any of it is still in the terminal
// when the command has ended.
func pasteSecret(lab *harness.Lab, name, paste string) (bool, error) {
	keyboard, terminal, err := pty.Open()
	if err != nil {
		return false, err
	}
	defer keyboard.Close()
	defer terminal.Close()

	prompts, stderr := io.Pipe()
	go pasteAtPrompt(prompts, keyboard, paste)
	onTerminal := func(cmd *exec.Cmd) {
		cmd.Stdin = terminal
		cmd.Stderr = stderr
	}
	result := lab.QuollWith(onTerminal, "secret", "set", name)
	if err := stderr.Close(); err != nil {
		return false, err
	}
	if result.Status < 0 {
		return false, result.Err()
	}

	// In raw mode, a line that has not ended counts as waiting too.
	if _, err := term.MakeRaw(int(terminal.Fd())); err != nil {
		return false, err
	}
	waiting, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCINQ)
	return waiting > 0, err
}

// pasteAtPrompt needs no errors of its own: if it fails, the command times out.
func pasteAtPrompt(prompts io.Reader, keyboard io.Writer, paste string) {
	reader := bufio.NewReader(prompts)
	if _, err := reader.ReadString(':'); err == nil {
		_, _ = io.WriteString(keyboard, paste)
	}
	_, _ = io.Copy(io.Discard, reader)
}
