package secretstore

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

// lockTimeout outlasts a renewal, with its waits for the keyring.
const lockTimeout = 10 * time.Minute

// A Renewal says how a secret gets its next value: from a Command, or from the provider of a Login.
type Renewal struct {
	Command *Command `json:"command,omitempty"`
	Login   *Login   `json:"login,omitempty"`

	// Due is when the value is to be replaced, and Tried when that was last begun.
	Due   time.Time `json:"due"`
	Tried time.Time `json:"tried,omitzero"`

	// Failure says why the last try failed, if it did.
	Failure string `json:"failure,omitempty"`
}

// A Command prints a secret's value.
type Command struct {
	Script       string  `json:"script"`
	EverySeconds float64 `json:"every_seconds"`

	// Path is the user's PATH as it was when they gave the command, so that it runs the same from any shell or service.
	Path string `json:"path"`
}

// Every is how long a value is used for.
func (c Command) Every() time.Duration { return time.Duration(c.EverySeconds * float64(time.Second)) }

// A Login is all of a subscription's login that is no secret. Its refresh token lies with the value.
type Login struct {
	Email     string `json:"email"`
	Plan      string `json:"plan"`
	UserID    string `json:"user_id"`
	AccountID string `json:"account_id"`

	// Expires is when the value stops working.
	Expires time.Time `json:"expires"`

	// IsSpent says that the refresh token has been sent and no other was stored, so it must never be sent again.
	IsSpent bool `json:"is_spent,omitempty"`

	// CAs and Pins are the --ca, in PEM, and the --resolve with which the provider was reached.
	CAs  string   `json:"cas,omitempty"`
	Pins []string `json:"pins,omitempty"`
}

// LockSecret keeps every other process from renewing, setting or removing a secret until the file is closed.
func (s *Store) LockSecret(name string) (*os.File, error) {
	return flock.File(filepath.Join(s.dir, name+".lock"), flock.Exclusive, lockTimeout)
}

// SecretRecord returns a secret's record, and does not open the keyring.
func (s *Store) SecretRecord(name string) (Secret, error) {
	secret, err := s.load(name)
	return secret, nameIfMissing(name, err)
}

// SaveSecretRecord stores a change to a record's Renewal. The caller has held the secret's lock since it read that.
func (s *Store) SaveSecretRecord(secret Secret) error {
	secret.Version = secretVersion
	return atomicfile.Save(s.files, s.path(secret.Name), secret)
}

// RefreshToken returns that of a secret which has a Login.
func (s *Store) RefreshToken(name string) (string, error) {
	stored, err := s.storedText(name)
	_, token, _ := strings.Cut(stored, "\n")
	return token, err
}
