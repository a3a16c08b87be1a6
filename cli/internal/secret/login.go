package secret

import (
	"context"
	"errors"
	"fmt"

	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/renewal"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/vm"
)

// StoreLogin trades the refresh token of a new login for tokens that no guest has seen, and stores those. route has
// the CAs and the pins with which the provider is reached.
func StoreLogin(ctx context.Context, m vm.Manager, route secretstore.Login, token, place string) error {
	tokens, err := chatgpt.Refresh(ctx, route, token, func() error { return nil })
	if err != nil {
		return fmt.Errorf("you have logged in, but the host could not take the login over: %w", err)
	}
	entry := renewal.LoginEntry(tokens, route, place)
	report.Say(report.Escape("logged in as " + entry.Renewal.Login.Email))
	return SetEntry(m, chatgpt.SecretName, entry)
}

// Logout ends the login here and in every VM, and then at the provider.
func Logout(ctx context.Context, m vm.Manager) error {
	lock, err := m.LockSecret(chatgpt.SecretName)
	if err != nil {
		return err
	}
	stored, recordErr := m.SecretRecord(chatgpt.SecretName)
	token, _ := m.RefreshToken(chatgpt.SecretName) // Then it is only removed here.
	removeErr := m.RemoveSecret(chatgpt.SecretName)
	_ = lock.Close() // Nothing was written to it.
	if errors.Is(recordErr, secretstore.ErrNoSecret) {
		removeErr = errors.New("you are not logged in")
	}
	if err := errors.Join(removeErr, withdraw(m, chatgpt.SecretName)); err != nil {
		return err
	}
	if stored.Renewal != nil && stored.Renewal.Login != nil && token != "" {
		if err := chatgpt.Revoke(ctx, *stored.Renewal.Login, token); err != nil {
			report.Say("warning: the tokens are gone from here, but OpenAI has not revoked them: " + err.Error())
		}
	}
	report.Say("logged out")
	return nil
}
