package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/agents"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/store"
)

// This file sends an agent's key where the user's own settings do, such as to a gateway.

// followBaseURL returns the bindings that the chosen credential is to have. A binding that the flags or
// the project's trusted file name stays as it is. Any other moves when the user's settings have changed.
func (a *agentRun) followBaseURL(ctx context.Context, record *store.Record, chosen []config.Secret) ([]config.Secret, error) {
	s, state, name := &record.Settings, record.Agent, chosen[0].Name
	isTyped := a.typed.HasSecret(name)
	isNamed := isTyped || state.FromFile.HasSecret(name)
	wanted, source, err := a.preset.UsersBaseURL(name, a.folder)
	if err != nil && isNamed {
		return chosen, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: correct it, or name the key's host yourself with --secret %s@HOST", err, name)
	}
	destination := a.bindingsAt(name, wanted)
	moves := !isNamed && (!s.HasSecret(name) || state.BaseURL != wanted.String())
	if moves {
		if err := a.confirmBaseURL(ctx, *s, destination[0], wanted, source); err != nil {
			return nil, err
		}
		chosen = destination
	}
	isThere := slices.Contains(chosen, destination[0])
	if isThere && (moves || isTyped) {
		if err := a.home.AgreeBaseURL(name, wanted.String()); err != nil {
			return nil, err
		}
	}
	// An -e of the user's stays, unless it is an earlier one and the key has moved. The project's file has no say.
	guests := a.preset.GuestBaseURL(*s)
	isUsersOwn := guests != "" && guests != state.BaseURL && guests != a.preset.GuestBaseURL(state.FromFile)
	if moves {
		isUsersOwn = a.preset.GuestBaseURL(a.typed) != ""
	}
	if isThere && wanted.Origin != "" && !isUsersOwn {
		a.setGuestBaseURL(s, wanted.String())
	}
	state.BaseURL = wanted.String()
	return chosen, nil
}

// bindingsAt returns those of the preset for the zero URL.
func (a *agentRun) bindingsAt(name string, base agents.BaseURL) []config.Secret {
	if base.Origin != "" {
		return []config.Secret{{Name: name, Origin: base.Origin}}
	}
	return slices.DeleteFunc(slices.Clone(a.preset.Secrets), func(secret config.Secret) bool { return secret.Name != name })
}

// lastDestination returns where a VM sends a key, or for one that lacks it, where the user last agreed to.
func (a *agentRun) lastDestination(s config.Spec, name string) (agents.BaseURL, error) {
	if i := slices.IndexFunc(s.Secrets, func(secret config.Secret) bool { return secret.Name == name }); i >= 0 {
		if base, err := agents.ParseBaseURL(a.preset.GuestBaseURL(s)); err == nil && base.Origin == s.Secrets[i].Origin {
			return base, nil
		}
		return agents.BaseURL{Origin: s.Secrets[i].Origin}, nil
	}
	agreed, err := a.home.AgreedBaseURL(name)
	if err != nil || agreed == "" {
		return agents.BaseURL{Origin: a.bindingsAt(name, agents.BaseURL{})[0].Origin}, err
	}
	return agents.ParseBaseURL(agreed)
}

// confirmBaseURL asks about a new path too, since at a shared gateway that may be another account.
func (a *agentRun) confirmBaseURL(ctx context.Context, s config.Spec, to config.Secret, wanted agents.BaseURL, source string) error {
	last, err := a.lastDestination(s, to.Name)
	next := agents.BaseURL{Origin: to.Origin, Path: wanted.Path}
	if err != nil || next == last {
		return err
	}
	change := fmt.Sprintf("%s sends %s to %s, in place of %s", source, to.Name, next, last)
	if source == "" {
		change = fmt.Sprintf("%s last went to %s, and with no base URL set it would now go to %s", to.Name, last, next)
	}
	host := strings.TrimSuffix(to.Origin, ":443")
	if prompt.Possible() && prompt.Yes(ctx, fmt.Sprintf("%s. Send your real key to %s?", change, host)) {
		return nil
	}
	return fmt.Errorf("%s\nhint: to agree, add --secret %s@%s; otherwise set $%s to where the key belongs", change, to.Name, host, a.preset.BaseURLVariable)
}

// dropStaleBaseURL takes a base URL that Quoll gave the guest away again, once the key no longer goes there.
func (a *agentRun) dropStaleBaseURL(s *config.Spec, chosen []config.Secret, given string) {
	base, err := agents.ParseBaseURL(given)
	if err != nil || a.preset.GuestBaseURL(*s) != given {
		return
	}
	if !slices.ContainsFunc(chosen, func(secret config.Secret) bool { return secret.Origin == base.Origin }) {
		a.setGuestBaseURL(s, "")
	}
}

// setGuestBaseURL leaves the settings as they are if they have that URL, since any change needs a restart.
func (a *agentRun) setGuestBaseURL(s *config.Spec, url string) {
	if a.preset.GuestBaseURL(*s) == url {
		return
	}
	prefix := a.preset.BaseURLVariable + "="
	s.Env = slices.DeleteFunc(slices.Clone(s.Env), func(variable string) bool { return strings.HasPrefix(variable, prefix) })
	if url != "" {
		s.Env = append(s.Env, prefix+url)
	}
}
