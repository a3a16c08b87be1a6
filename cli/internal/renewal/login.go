package renewal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quoll/cli/internal/chatgpt"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/internal/hint"
)

const (
	// loginMargin is how long before its end a login's token is renewed, unless that is over half its life.
	loginMargin = 10 * time.Minute

	// leastLoginLife keeps a provider's short lifetime from having tokens renewed without a pause.
	leastLoginLife = 5 * time.Second

	// LoginAdvice is what a guest is told once the login cannot be used.
	LoginAdvice = "your ChatGPT login has ended; run `quoll login codex` on the host"
)

// ErrLoginLost is the error for a login whose refresh token is spent.
var ErrLoginLost = hint.New("your ChatGPT login can no longer be renewed", "run `quoll login codex`")

// IsLost reports whether a secret is a login that cannot be renewed. Only under the secret's lock is that final, since
// every login looks so in the middle of a renewal.
func IsLost(secret secretstore.Secret) bool {
	return secret.Renewal != nil && secret.Renewal.Login != nil && secret.Renewal.Login.IsSpent
}

// renewLogin marks the refresh token as spent on disk before it sends that. Using one twice ends the login for good,
// with the access token that still works, so after a crash at any point it is not sent again.
func renewLogin(ctx context.Context, home *store.Home, secret secretstore.Secret) error {
	token, err := home.RefreshToken(secret.Name)
	if err != nil {
		return err
	}
	login := secret.Renewal.Login
	markSpent := func() error {
		login.IsSpent = true
		return home.SaveSecretRecord(secret)
	}
	// A signal must not cost the login, so the exchange runs to its own timeout.
	tokens, err := chatgpt.Refresh(context.WithoutCancel(ctx), *login, token, markSpent)
	if errors.Is(err, chatgpt.ErrNotUsed) {
		login.IsSpent = false
		return err
	}
	if err != nil {
		login.IsSpent = true
		return hint.Wrap(err, "run `quoll login codex`")
	}
	entry := LoginEntry(tokens, *login, secret.Store())
	entry.Renewal.Tried = secret.Renewal.Tried
	_, err = home.SetSecret(secret.Name, entry)
	if err != nil && entry.Place == secretstore.InKeyring {
		entry.Place = secretstore.InFile // The keyring has been locked meanwhile, and these are the only tokens.
		_, err = home.SetSecret(secret.Name, entry)
	}
	if err != nil {
		return fmt.Errorf("cannot store the renewed login: %w", err)
	}
	return nil
}

// LoginEntry returns what is stored of new tokens.
func LoginEntry(tokens chatgpt.Tokens, login secretstore.Login, place string) secretstore.Entry {
	life := time.Until(tokens.Expires)
	due := time.Now().UTC().Add(max(life-loginMargin, life/2, leastLoginLife))
	return secretstore.Entry{
		Value:        tokens.Access,
		RefreshToken: tokens.Refresh,
		Place:        place,
		Renewal:      &secretstore.Renewal{Login: new(tokens.Update(login)), Due: due},
	}
}
