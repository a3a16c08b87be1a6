package images

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"

	"quoll/internal/readfile"
)

// logins are Docker's and Podman's. The library reads their files whole, so each is held to our limit first.
type logins struct{}

func (logins) Resolve(registry authn.Resource) (authn.Authenticator, error) {
	home, _ := os.UserHomeDir() // Without one, these paths lead nowhere.
	for _, path := range []string{
		filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker")), "config.json"),
		os.Getenv("REGISTRY_AUTH_FILE"),
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "containers/auth.json"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "containers/auth.json"),
	} {
		// One that cannot be opened is the library's to report, if it needs that one.
		_, err := readfile.Regular(path, readfile.MaxSettings)
		if _, unopened := errors.AsType[*fs.PathError](err); err != nil && !unopened {
			return nil, err
		}
	}
	return authn.DefaultKeychain.Resolve(registry)
}
