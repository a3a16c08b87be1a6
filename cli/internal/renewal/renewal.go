// Package renewal gets new values for keys that expire: from a command of the user's, from the provider of a login, or
// from an AWS profile. It runs on the host, outside every jail.
//
// A guest can cause a renewal, by having an origin turn its key down. So a guest chooses only the moment, at most once
// in MinInterval, and nothing that it may have written is run.
package renewal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quoll/cli/internal/store"
	"quoll/cli/internal/store/secretstore"
	"quoll/internal/hint"
)

// MinInterval is the least time between two tries that a guest has caused, or that follow a failure.
const MinInterval = time.Minute

// A Cause is why a secret may need a new value.
type Cause int

// The causes.
const (
	// IfDue renews only a value whose time is up.
	IfDue Cause = iota
	// Rejected says that an origin has turned the present value down.
	Rejected
)

// IsWanted reports whether Renew would try. It goes by the wall clock, which runs on while the machine sleeps. If that
// has been set back, no stored time can be trusted, and the value is renewed.
func IsWanted(secret secretstore.Secret, cause Cause, now time.Time) bool {
	r := secret.Renewal
	if r == nil || IsLost(secret) {
		return false
	}
	//guard:once-a-minute false
	isTooSoon := now.Sub(r.Tried).Abs() < MinInterval
	if isTooSoon && (cause == Rejected || r.Failure != "") {
		return false
	}
	return cause == Rejected || !now.Before(r.Due) || secret.Set.Sub(now) > MinInterval
}

// Renew reports whether it has tried. The caller holds the secret's lock, which makes it the one renewer for all VMs.
func Renew(ctx context.Context, home *store.Home, name string, cause Cause) (hasTried bool, _ error) {
	secret, err := home.SecretRecord(name)
	if err != nil || !IsWanted(secret, cause, time.Now()) {
		return false, err
	}
	// This is stored first, so that the limit holds even if the command kills this process.
	secret.Renewal.Tried = time.Now().UTC()
	secret.Renewal.Failure = "it was cut off"
	if err := home.SaveSecretRecord(secret); err != nil {
		return true, err
	}
	if secret.Renewal.Login != nil {
		err = renewLogin(ctx, home, secret)
	} else {
		err = renewByCommand(ctx, home, secret)
	}
	if err == nil {
		return true, nil
	}
	failure, _ := hint.Split(err)
	secret.Renewal.Failure = failure
	return true, errors.Join(err, home.SaveSecretRecord(secret))
}

func renewByCommand(ctx context.Context, home *store.Home, secret secretstore.Secret) error {
	command := *secret.Renewal.Command
	value, err := runInBackground(ctx, home, command)
	if err != nil {
		return err
	}
	_, err = home.SetSecret(secret.Name, secretstore.Entry{
		Value: value,
		Place: secret.Store(),
		Renewal: &secretstore.Renewal{
			Command: &command,
			Tried:   secret.Renewal.Tried,
			Due:     secret.Renewal.Tried.Add(command.Every()),
		},
	})
	return err
}

// BeforeUse renews a secret if that is due, for a VM that is about to get it. It fails only if the value is known to
// be of no use. Any other failure is a warning, since the old value may still work.
func BeforeUse(ctx context.Context, home *store.Home, name string, warn func(error)) error {
	secret, err := home.SecretRecord(name)
	if err != nil || secret.Renewal == nil {
		return err
	}
	lock, err := home.LockSecret(name)
	if err != nil {
		return err
	}
	defer lock.Close()
	_, renewErr := Renew(ctx, home, name, IfDue)
	secret, err = home.SecretRecord(name)
	switch {
	case err != nil:
		return err
	case IsLost(secret) && time.Now().After(secret.Renewal.Login.Expires):
		return ErrLoginLost
	case IsLost(secret):
		warn(ErrLoginLost)
	case renewErr != nil:
		warn(fmt.Errorf("%s keeps its old value: %w", name, renewErr))
	}
	return nil
}
