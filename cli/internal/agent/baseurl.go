package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/internal/agentpreset"
	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/config"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// This file sends an agent's key where the user's own settings do, such as to a gateway.

// followBaseURL returns the bindings that the chosen credential is to have. A binding that the flags or
// the project's trusted file name stays as it is. Any other moves when the user's settings have changed.
func (a *invocation) followBaseURL(
	ctx context.Context, record *store.Record, chosen []config.Secret,
) ([]config.Secret, error) {
	s := &record.Settings
	state := record.Agent
	name := chosen[0].Name
	if name == chatgpt.SecretName {
		return chosen, nil // A login is good at its provider alone.
	}
	isTyped := a.typed.HasSecret(name)
	isNamed := isTyped || state.FromFile.HasSecret(name)
	wanted, source, err := a.preset.UsersBaseURL(name, a.dir)
	if err != nil && isNamed {
		return chosen, nil
	}
	if err != nil {
		return nil, hint.Wrapf(err, "correct it, or name the key's host yourself with --secret %s@HOST", name)
	}

	destination := a.bindingsAt(name, wanted)
	moves := !isNamed && (!s.HasSecret(name) || state.BaseURL != wanted.String())
	if moves {
		if err := a.confirmBaseURL(ctx, *s, destination[0], wanted, source); err != nil {
			return nil, err
		}
		chosen = destination
	}
	goesThere := slices.Contains(chosen, destination[0])
	if goesThere && (moves || isTyped) {
		if err := a.manager.AgreeBaseURL(name, wanted.String()); err != nil {
			return nil, err
		}
	}
	if goesThere && wanted.Origin != "" && !a.userSetBaseURL(*record, moves) {
		a.setGuestBaseURL(s, wanted.String())
	}
	state.BaseURL = wanted.String()
	return chosen, nil
}

// userSetBaseURL reports whether the guest's base URL is from an -e of the user's, which is to stay.
// An earlier -e does not count once the key has moved. The project's file never counts.
func (a *invocation) userSetBaseURL(record store.Record, keyMoves bool) bool {
	if keyMoves {
		return a.preset.GuestBaseURL(a.typed) != ""
	}
	inGuest := a.preset.GuestBaseURL(record.Settings)
	return inGuest != "" && inGuest != record.Agent.BaseURL && inGuest != a.preset.GuestBaseURL(record.Agent.FromFile)
}

// bindingsAt binds a key to the origin of a base URL. For the zero URL it returns the preset's bindings.
func (a *invocation) bindingsAt(name string, base agentpreset.BaseURL) []config.Secret {
	if base.Origin != "" {
		return []config.Secret{{Name: name, Origin: base.Origin}}
	}
	return bindingsOf(name, a.preset.Secrets)
}

// lastDestination returns where a VM sends a key, or for one that lacks it, where the user last agreed to.
func (a *invocation) lastDestination(s config.Spec, name string) (agentpreset.BaseURL, error) {
	if bindings := bindingsOf(name, s.Secrets); len(bindings) > 0 {
		base, err := agentpreset.ParseBaseURL(a.preset.GuestBaseURL(s))
		if err == nil && base.Origin == bindings[0].Origin {
			return base, nil
		}
		return agentpreset.BaseURL{Origin: bindings[0].Origin}, nil
	}
	agreed, err := a.manager.AgreedBaseURL(name)
	if err != nil {
		return agentpreset.BaseURL{}, err
	}
	if agreed == "" {
		return agentpreset.BaseURL{Origin: bindingsOf(name, a.preset.Secrets)[0].Origin}, nil
	}
	return agentpreset.ParseBaseURL(agreed)
}

// confirmBaseURL asks before a key goes somewhere new. A new path counts too, since at a shared gateway
// that may be another account.
func (a *invocation) confirmBaseURL(
	ctx context.Context, s config.Spec, to config.Secret, wanted agentpreset.BaseURL, source string,
) error {
	last, err := a.lastDestination(s, to.Name)
	if err != nil {
		return err
	}
	next := agentpreset.BaseURL{Origin: to.Origin, Path: wanted.Path}
	//guard:agreeing-to-a-gateway true
	if next == last {
		return nil
	}
	change := fmt.Sprintf("%s sends %s to %s, in place of %s", source, to.Name, next, last)
	if source == "" {
		change = fmt.Sprintf("%s last went to %s, and with no base URL set it would now go to %s", to.Name, last, next)
	}
	host := strings.TrimSuffix(to.Origin, ":443")
	if prompt.Possible() && prompt.Yes(ctx, fmt.Sprintf("%s. Send your real key to %s?", change, host)) {
		return nil
	}
	return hint.Wrapf(errors.New(change), "to agree, add --secret %s@%s; otherwise set $%s to where the key belongs",
		to.Name, host, a.preset.BaseURLVariable)
}

// dropStaleBaseURL takes a base URL that Quoll gave the guest away again, once the key no longer goes there.
func (a *invocation) dropStaleBaseURL(s *config.Spec, chosen []config.Secret, given string) {
	base, err := agentpreset.ParseBaseURL(given)
	if err != nil || a.preset.GuestBaseURL(*s) != given {
		return
	}
	if !slices.ContainsFunc(chosen, func(binding config.Secret) bool { return binding.Origin == base.Origin }) {
		a.setGuestBaseURL(s, "")
	}
}

// setGuestBaseURL leaves the settings as they are if they have that URL, since any change needs a restart.
func (a *invocation) setGuestBaseURL(s *config.Spec, url string) {
	if a.preset.GuestBaseURL(*s) == url {
		return
	}
	prefix := a.preset.BaseURLVariable + "="
	isBaseURL := func(variable string) bool { return strings.HasPrefix(variable, prefix) }
	s.Env = slices.DeleteFunc(slices.Clone(s.Env), isBaseURL)
	if url != "" {
		s.Env = append(s.Env, prefix+url)
	}
}
