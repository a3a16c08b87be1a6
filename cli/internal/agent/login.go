package agent

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/config"
	"quoll/cli/internal/config/setting"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/plan"
	"quoll/cli/internal/report"
	"quoll/cli/internal/secret"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/schemas/agent"
)

// This file is `quoll login codex`. Codex itself logs in, in a VM that has no share and is thrown away.

const (
	// LoginPreset is the one agent that has a login on the host.
	LoginPreset = "codex"

	// callbackPort is where the provider sends the browser, on the host's loopback, once the user has logged in.
	callbackPort = "1455"

	// loginVariable gives the preset's script the auth.json that stands for the login.
	loginVariable = "QUOLL_CODEX_AUTH"

	// The one thing that is taken from the guest is its refresh token, as a word.
	loginScript = `codex login -c cli_auth_credentials_store=file "$@" >&2
sed -n 's/.*"refresh_token": *"\([^"]*\)".*/\1/p' "${CODEX_HOME:-$HOME/.codex}/auth.json"`
)

// A LoginRequest is what the user has typed.
type LoginRequest struct {
	Options configure.Options
	// DeviceCode logs in with a code, for a browser that is on another machine.
	DeviceCode bool
	// Place is where the tokens are stored.
	Place string
}

// Login stores a ChatGPT login for all VMs.
func Login(ctx context.Context, m vm.Manager, request LoginRequest) error {
	codex, err := configure.AgentPreset(m, LoginPreset)
	if err != nil {
		return err
	}
	values := setting.Values{config.KeyImage: {codex.Image()}}
	for key, typed := range request.Options.Flags.Values {
		values[key] = typed
	}
	a := &invocation{Request: Request{Options: request.Options}, manager: m, preset: codex}
	if err := a.ensureImage(ctx, values[config.KeyImage][0]); err != nil {
		return err
	}

	values[config.KeyAllow] = []string{chatgpt.AuthHost + ":443"}
	var args []string
	if request.DeviceCode {
		args = []string{"--device-auth"}
	} else {
		values[config.KeyPublish] = []string{callbackPort}
	}
	record, err := configure.NewRecord(ctx, m, configure.Options{Flags: config.NewLayer(values)}, nil)
	if err != nil {
		return err
	}
	token, err := logInInGuest(ctx, m, record, args)
	if err != nil && !request.DeviceCode {
		return hint.Wrapf(err, "if your browser is elsewhere, or port %s is taken, add --device-auth", callbackPort)
	}
	if err != nil {
		return hint.Wrap(err, "device codes must be enabled in the security settings of your ChatGPT account")
	}
	route := secretstore.Login{CAs: string(plan.ExtraCAs(record.Settings)), Pins: record.Settings.Resolve}
	return secret.StoreLogin(ctx, m, route, token, request.Place)
}

// logInInGuest returns a refresh token, once the VM has gone.
func logInInGuest(ctx context.Context, m vm.Manager, record store.Record, args []string) (string, error) {
	guest, err := m.Launch(ctx, "login-"+record.ID[:8], record)
	if err != nil {
		return "", err
	}
	defer guest.End()
	instructions := &report.Quoter{}
	defer instructions.Flush()
	var printed tail
	result, err := attach.Capture(ctx, guest.VM, attach.Execution{
		Command: agent.Command{Args: slices.Concat([]string{"sh", "-ec", loginScript, "login"}, args)},
		Streams: &attach.Streams{Out: &printed, Err: withoutColours{instructions}},
	})
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(printed))
	if result.Status != 0 || !chatgpt.IsToken(token) {
		return "", fmt.Errorf("codex has not logged in, and ended with status %d", result.Status)
	}
	return token, nil
}

var colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// withoutColours drops the colours around Codex's link and code, which would otherwise be shown escaped.
type withoutColours struct{ io.Writer }

func (w withoutColours) Write(text []byte) (int, error) {
	_, err := w.Writer.Write(colour.ReplaceAll(text, nil))
	return len(text), err
}

// loginEnv returns what Codex needs in order to take a placeholder for a login, if the VM has the login.
func loginEnv(m vm.Manager, s config.Spec) []string {
	stored, err := m.SecretRecord(chatgpt.SecretName)
	if err != nil || !s.HasSecret(chatgpt.SecretName) || stored.Renewal == nil || stored.Renewal.Login == nil {
		return nil
	}
	return []string{loginVariable + "=" + chatgpt.GuestFile(*stored.Renewal.Login)}
}
