package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/keytext"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
)

// bindCredential leaves the VM with one of the agent's credentials, since a second placeholder may outrank the
// one that the user meant. With --token-in-guest it has none, and can reach where the agent logs in.
func (a *agentRun) bindCredential(ctx context.Context, record *store.Record) error {
	s, state := &record.Settings, record.Agent
	if a.tokenInGuest != nil && *a.tokenInGuest != state.TokenInGuest {
		login, err := a.home.expand(ctx, a.home.presets(*s, record.ImageDigest), a.preset.LoginAllow)
		if err != nil {
			return err
		} else if state.TokenInGuest = *a.tokenInGuest; state.TokenInGuest {
			s.Allow = config.Union(s.Allow, login.Grants...)
		} else {
			s.Allow = slices.DeleteFunc(s.Allow, func(g string) bool { return slices.Contains(login.Grants, g) })
			report.Say("warning: a token from an earlier login stays in the VM until you log out there, or remove the VM")
		}
	}
	var chosen []config.Secret
	lastBaseURL := state.BaseURL
	if !state.TokenInGuest && len(a.preset.Secrets) > 0 {
		if chosen = a.chooseCredential(*record); chosen == nil {
			return a.errNoCredential()
		}
		var err error
		if chosen, err = a.followBaseURL(ctx, record, chosen); err != nil {
			return err
		}
	}
	a.dropStaleBaseURL(s, chosen, lastBaseURL)
	s.Secrets = config.Union(slices.DeleteFunc(s.Secrets, func(secret config.Secret) bool { return a.preset.Owns(secret) && !slices.Contains(chosen, secret) }), chosen...)
	s.SecretHeaders = slices.DeleteFunc(s.SecretHeaders, func(h config.SecretHeader) bool { return !s.HasSecret(h.Secret) })
	s.APIs = a.preset.APIs(*s, state.TokenInGuest)
	for _, secret := range s.Secrets {
		if err := a.offerToStore(ctx, secret.Name); err != nil {
			return err
		}
	}
	return nil
}

func (a *agentRun) isStored(name string) bool {
	stored, _ := a.home.Secrets() // Starting the VM says why one cannot be read.
	return slices.ContainsFunc(stored, func(s store.Secret) bool { return s.Name == name })
}

// chooseCredential returns the bindings of one variable: that which the flags or the project's file name,
// or else one that the VM has, or is stored, or is in the environment.
func (a *agentRun) chooseCredential(record store.Record) []config.Secret {
	always := func(string) bool { return true }
	for _, source := range []struct {
		secrets []config.Secret
		usable  func(name string) bool
	}{
		{a.typed.Secrets, always}, {record.Agent.FromFile.Secrets, always}, {record.Settings.Secrets, a.isStored}, {a.preset.Secrets, a.isStored},
		{a.preset.Secrets, func(name string) bool { return keytext.Trim(os.Getenv(name)) != "" }},
	} {
		for _, secret := range source.secrets {
			if a.preset.Owns(secret) && source.usable(secret.Name) {
				return slices.DeleteFunc(slices.Clone(source.secrets), func(other config.Secret) bool { return other.Name != secret.Name })
			}
		}
	}
	return nil
}

func (a *agentRun) errNoCredential() error {
	text := fmt.Sprintf("%s needs a key or a token, and none is stored or in your environment", a.preset.Name)
	if a.preset.Guide != "" {
		text += "\nhint: " + a.preset.Guide
	}
	key := a.preset.Secrets[max(0, slices.IndexFunc(a.preset.Secrets, func(s config.Secret) bool { return strings.HasSuffix(s.Name, "_KEY") }))]
	text += fmt.Sprintf("\nhint: with a key, run `quoll secret set %s`", key.Name)
	if len(a.preset.LoginAllow) > 0 {
		text += "\nhint: to log in inside the VM, where the agent can then read your real token, add --token-in-guest"
	}
	return errors.New(text)
}

// offerToStore is needed because a kept VM must start the same from any shell.
func (a *agentRun) offerToStore(ctx context.Context, name string) error {
	value := keytext.Trim(os.Getenv(name))
	switch {
	case a.isStored(name):
		return nil
	case value == "":
		return fmt.Errorf("%w %s\nhint: run `quoll secret set %[2]s` first", store.ErrNoSecret, name)
	case !prompt.Possible() || !prompt.Yes(ctx, fmt.Sprintf("$%s is set. Store it on this machine, for VMs to use without seeing it?", name)):
		return fmt.Errorf("an agent's VM uses only stored keys\nhint: to store the one in your environment, run `printenv %s | quoll secret set %[1]s`", name)
	}
	return storeSecret(a.home, name, value, store.Anywhere)
}
