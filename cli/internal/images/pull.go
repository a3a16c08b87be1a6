package images

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"quoll/cli/internal/report"
	"quoll/cli/internal/store/imagestore"
	"quoll/internal/hint"
	"quoll/internal/ipc/jobwire"
)

// idleTimeout is how long a registry may send nothing.
const idleTimeout = 2 * time.Minute

// Pull fetches an image for the guest's platform, with the user's Docker logins.
// fetched is false if the store already has that very image.
func (m Importer) Pull(ctx context.Context, typed string, trust Trust) (fetched bool, err error) {
	var options []name.Option
	if trust.PlainHTTP {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(typed, options...)
	if err != nil {
		return false, errors.New("write [REGISTRY/]NAME[:TAG][@DIGEST], in lower case")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idle := idleTimer{time.AfterFunc(idleTimeout, func() {
		cancel(fmt.Errorf("the registry sent nothing for %s", idleTimeout))
	})}
	defer idle.Stop()

	fetched, err = m.pull(ctx, typed, ref, trust, idle)
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	return fetched, addHint(ref, err)
}

func (m Importer) pull(
	ctx context.Context, typed string, ref name.Reference, trust Trust, idle idleTimer,
) (bool, error) {
	found, err := remote.Get(ref,
		remote.WithContext(ctx), remote.WithAuthFromKeychain(logins{}), remote.WithTransport(trust.transport()))
	if err != nil {
		return false, err
	}
	image := imagestore.Image{Name: typed, Pulled: ref.Context().Digest(found.Digest.String()).Name()}
	if old, err := Find(m.Home, typed); err == nil && old.Pulled == image.Pulled {
		return false, nil
	}
	chosen, err := chooseImage(found, m.Worker.Install.GuestArchitecture())
	if err != nil {
		return false, err
	}
	return true, m.Stream(ctx, image, func(_ context.Context, out io.Writer) error {
		bar := report.NewProgress()
		defer bar.End()
		defer idle.Stop() // The conversion may take long after the last byte.
		return writeLayout(chosen, io.MultiWriter(out, bar, idle), bar.SetTotal)
	})
}

// idleTimer starts again with each write.
type idleTimer struct{ *time.Timer }

func (t idleTimer) Write(data []byte) (int, error) {
	t.Reset(idleTimeout)
	return len(data), nil
}

// addHint gives the next step to the errors of a pull that a user can mend.
func addHint(ref name.Reference, err error) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
			return hint.Wrapf(err, "check the name, or log in with `docker login %s`", ref.Context().RegistryStr())
		}
	}
	if _, ok := errors.AsType[helperError](err); ok {
		return hint.Wrap(err, "mend that helper, or remove credsStore or credHelpers from Docker's config.json")
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return hint.Wrap(err, "name its CA with --ca FILE")
	}
	return err
}

// chooseImage returns the image for the guest's architecture. It refuses any other before a layer is fetched.
func chooseImage(found *remote.Descriptor, architecture string) (image v1.Image, err error) {
	if found.MediaType.IsIndex() {
		image, err = chooseFromIndex(found, architecture)
	} else {
		image, err = found.Image()
	}
	if err != nil {
		return nil, err
	}
	configFile, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	return image, jobwire.CheckPlatform(configFile.OS, configFile.Architecture, architecture)
}

func chooseFromIndex(found *remote.Descriptor, architecture string) (v1.Image, error) {
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	// The lowest variant of an architecture runs on every CPU.
	manifests := slices.SortedStableFunc(slices.Values(listing.Manifests), func(a, b v1.Descriptor) int {
		return cmp.Compare(platformOf(a).Variant, platformOf(b).Variant)
	})
	var others []string
	for _, manifest := range manifests {
		platform := platformOf(manifest)
		fits := jobwire.CheckPlatform(platform.OS, platform.Architecture, architecture) == nil
		if fits && manifest.MediaType.IsImage() {
			return index.Image(manifest.Digest)
		}
		if platform.OS != "unknown" { // That is an attestation.
			others = append(others, platform.String())
		}
	}
	offered := cmp.Or(strings.Join(others, ", "), "no platform")
	return nil, fmt.Errorf("the image is for %s, and guests here are linux/%s", offered, architecture)
}

func platformOf(manifest v1.Descriptor) v1.Platform {
	if manifest.Platform == nil {
		return v1.Platform{}
	}
	return *manifest.Platform
}
