package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/config/awsgrant"
	"quoll/cli/internal/configure"
	"quoll/cli/internal/keyinput"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/secret"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/internal/hint"
)

// bindCredential leaves the VM with one of the agent's credentials, since a second placeholder may outrank the
// one that the user meant. With --token-in-guest it has none, and can reach where the agent logs in.
func (a *invocation) bindCredential(ctx context.Context, record *store.Record) error {
	if err := a.followTokenInGuest(ctx, record); err != nil {
		return err
	}
	lastBaseURL := record.Agent.BaseURL
	var chosen []config.Secret
	if !record.Agent.TokenInGuest && len(a.preset.Secrets) > 0 && !a.usesBedrock(*record) {
		chosen = a.chooseCredential(*record)
		if chosen == nil {
			return a.noCredentialError()
		}
		var err error
		chosen, err = a.followBaseURL(ctx, record, chosen)
		if err != nil {
			return err
		}
	}
	s := &record.Settings
	a.dropStaleBaseURL(s, chosen, lastBaseURL)
	s.Secrets = slices.DeleteFunc(s.Secrets, func(binding config.Secret) bool {
		return a.preset.Owns(binding) && !slices.Contains(chosen, binding)
	})
	s.Secrets = config.Union(s.Secrets, chosen...)
	s.DropUnusedHeaders()
	s.APIs = a.preset.APIs(*s, record.Agent.TokenInGuest)
	for _, binding := range s.Secrets {
		if err := a.ensureStored(ctx, binding.Name); err != nil {
			return err
		}
	}
	return nil
}

// usesBedrock reports whether the agent is Claude Code with an AWS profile for Bedrock, which then needs no key.
// A key that the flags or the project's file name comes first.
func (a *invocation) usesBedrock(record store.Record) bool {
	named := slices.Concat(a.typed.Secrets, record.Agent.FromFile.Secrets)
	return a.preset.Name == "claude" && hasBedrock(record.Settings) && !slices.ContainsFunc(named, a.preset.Owns)
}

func hasBedrock(s config.Spec) bool {
	isBedrock := func(g awsgrant.Grant) bool { return strings.Contains(g.Origin, "bedrock-runtime") }
	return slices.ContainsFunc(s.AWS, isBedrock)
}

// credentialEnv tells the agent of a credential that is more than a variable.
func (a *invocation) credentialEnv(record store.Record) []string {
	if a.usesBedrock(record) {
		return []string{"CLAUDE_CODE_USE_BEDROCK=1"}
	}
	return loginEnv(a.manager, record.Settings)
}

// followTokenInGuest grants or revokes the login hosts, if the flag changes that mode.
func (a *invocation) followTokenInGuest(ctx context.Context, record *store.Record) error {
	if a.TokenInGuest == nil || *a.TokenInGuest == record.Agent.TokenInGuest {
		return nil
	}
	s := &record.Settings
	login, err := configure.NewExpander(a.manager, *s, record.ImageDigest).Grants(ctx, a.preset.LoginAllow)
	if err != nil {
		return err
	}
	record.Agent.TokenInGuest = *a.TokenInGuest
	if record.Agent.TokenInGuest {
		s.Allow = config.Union(s.Allow, login.Grants...)
		return nil
	}
	s.Allow = slices.DeleteFunc(s.Allow, func(g string) bool { return slices.Contains(login.Grants, g) })
	report.Say("warning: a token from an earlier login stays in the VM until you log out there, or remove the VM")
	return nil
}

func (a *invocation) isStored(name string) bool {
	stored, _ := a.manager.Secrets() // Starting the VM says why one cannot be read.
	return slices.ContainsFunc(stored, func(s secretstore.Secret) bool { return s.Name == name })
}

func isInEnvironment(name string) bool { return keyinput.Trim(os.Getenv(name)) != "" }

// chooseCredential returns the bindings of one variable: that which the flags or the project's file name,
// or else one that the VM has, or is stored, or is in the environment.
func (a *invocation) chooseCredential(record store.Record) []config.Secret {
	always := func(string) bool { return true }
	sources := []struct {
		bindings []config.Secret
		isUsable func(name string) bool
	}{
		{a.typed.Secrets, always},
		{record.Agent.FromFile.Secrets, always},
		{record.Settings.Secrets, a.isStored},
		{a.preset.Secrets, a.isStored},
		{a.preset.Secrets, isInEnvironment},
	}
	for _, source := range sources {
		for _, binding := range source.bindings {
			if a.preset.Owns(binding) && source.isUsable(binding.Name) {
				return bindingsOf(binding.Name, source.bindings)
			}
		}
	}
	return nil
}

func bindingsOf(name string, all []config.Secret) []config.Secret {
	return slices.DeleteFunc(slices.Clone(all), func(binding config.Secret) bool { return binding.Name != name })
}

func (a *invocation) noCredentialError() error {
	err := fmt.Errorf("%s needs a key or a token, and none is stored or in your environment", a.preset.Name)
	if a.preset.Guide != "" {
		err = hint.Wrap(err, a.preset.Guide)
	}
	isAPIKey := func(binding config.Secret) bool { return strings.HasSuffix(binding.Name, "_KEY") }
	key := a.preset.Secrets[max(0, slices.IndexFunc(a.preset.Secrets, isAPIKey))]
	err = hint.Wrapf(err, "with a key, run `quoll secret set %s`", key.Name)
	if len(a.preset.LoginAllow) > 0 {
		err = hint.Wrap(err,
			"to log in inside the VM, where the agent can then read your real token, add --token-in-guest")
	}
	return err
}

// ensureStored offers to store a key from the environment, since a kept VM must start the same from any shell.
func (a *invocation) ensureStored(ctx context.Context, name string) error {
	if a.isStored(name) {
		return nil
	}
	if !isInEnvironment(name) {
		return hint.Wrapf(fmt.Errorf("%w %s", secretstore.ErrNoSecret, name), "run `quoll secret set %s` first", name)
	}
	question := fmt.Sprintf("$%s is set. Store it on this machine, for VMs to use without seeing it?", name)
	if !prompt.Possible() || !prompt.Yes(ctx, question) {
		return hint.Wrapf(errors.New("an agent's VM uses only stored keys"),
			"to store the one in your environment, run `printenv %s | quoll secret set %[1]s`", name)
	}
	return secret.Set(a.manager, name, keyinput.Trim(os.Getenv(name)), secretstore.Anywhere)
}
