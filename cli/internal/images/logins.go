package images

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"

	"quoll/internal/readfile"
)

// logins is the keychain of the user's Docker and Podman logins.
type logins struct{}

// Resolve returns the login for a registry. The library reads its files whole, so each is held to our limit first.
func (logins) Resolve(registry authn.Resource) (authn.Authenticator, error) {
	for _, file := range loginFiles() {
		_, err := readfile.Regular(file, readfile.MaxSettings)
		// A file that cannot be opened is the library's to report, if it needs that one.
		if _, cannotOpen := errors.AsType[*fs.PathError](err); err != nil && !cannotOpen {
			return nil, err
		}
	}
	login, err := authn.DefaultKeychain.Resolve(registry)
	if err != nil {
		return nil, classifyKeychainError(err)
	}
	return login, nil
}

func loginFiles() []string {
	home, _ := os.UserHomeDir() // Without one, these paths lead nowhere.
	dockerConfig := cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
	configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config"))
	return []string{
		filepath.Join(dockerConfig, "config.json"),
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(configHome, "containers/auth.json"),
	}
}

// helperError means that one of Docker's credential helpers has failed.
type helperError struct{ error }

func (e helperError) Unwrap() error { return e.error }

// classifyKeychainError returns a helperError for a credential helper's failure, and any other error as it is.
// Docker's library gives that failure no type, so this is the one place that reads an error's text.
func classifyKeychainError(err error) error {
	if strings.Contains(err.Error(), "error getting credentials") { //nolint:gocritic // See above.
		return helperError{err}
	}
	return err
}
