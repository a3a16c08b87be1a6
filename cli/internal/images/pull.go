package images

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/ipc/jobwire"
)

// silence is how long a registry may send nothing.
const silence = 2 * time.Minute

// Trust says how a registry may be reached.
type Trust struct {
	CAs []config.CA
	// PlainHTTP allows it beyond loopback.
	PlainHTTP bool
}

// A guarded transport sends nothing in the clear, which the library would do for any private address.
type guarded struct {
	*http.Transport
	plainHTTP bool
}

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	addr, _ := netip.ParseAddr(request.URL.Hostname()) // A name is no loopback address.
	if request.URL.Scheme != "https" && !g.plainHTTP && !addr.IsLoopback() && request.URL.Hostname() != "localhost" {
		return nil, errors.New("plain HTTP needs `quoll image pull --insecure`")
	}
	return g.Transport.RoundTrip(request)
}

func (t Trust) transport() http.RoundTripper {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, ca := range t.CAs {
		roots.AppendCertsFromPEM([]byte(ca.PEM))
	}
	base := http.DefaultTransport.(*http.Transport).Clone() // It obeys the proxy variables.
	base.TLSClientConfig = &tls.Config{RootCAs: roots}
	return guarded{base, t.PlainHTTP}
}

// Pull fetches an image for the guest's platform with the user's Docker credentials, and reports whether it was new.
func (m Maker) Pull(ctx context.Context, typed string, trust Trust) (fetched bool, err error) {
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
	watchdog := time.AfterFunc(silence, func() { cancel(fmt.Errorf("the registry sent nothing for %s", silence)) })
	defer watchdog.Stop()
	defer func() { err = explain(ref, cmp.Or(context.Cause(ctx), err)) }()

	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(logins{}), remote.WithTransport(trust.transport()))
	if err != nil {
		return false, err
	}
	image := store.Image{Name: typed, Pulled: ref.Context().Digest(found.Digest.String()).Name()}
	if old, err := Find(m.Home, typed); err == nil && old.Pulled == image.Pulled {
		return false, nil
	}
	chosen, err := choose(found, m.Worker.Install.GuestArchitecture())
	if err != nil {
		return false, err
	}
	return true, m.Stream(ctx, image, func(_ context.Context, to io.Writer) error {
		bar := report.NewProgress()
		defer bar.End()
		defer watchdog.Stop()
		return writeLayout(chosen, io.MultiWriter(to, bar, feeder{watchdog}), bar.SetTotal)
	})
}

type feeder struct{ watchdog *time.Timer }

func (f feeder) Write(p []byte) (int, error) {
	f.watchdog.Reset(silence)
	return len(p), nil
}

func explain(ref name.Reference, err error) error {
	refusal, answered := errors.AsType[*transport.Error](err)
	switch _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); {
	case answered && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return fmt.Errorf("%w\nhint: check the name, or log in with `docker login %s`", err, ref.Context().RegistryStr())
	case err != nil && strings.Contains(err.Error(), "error getting credentials"):
		return fmt.Errorf("%w\nhint: mend that helper, or remove credsStore or credHelpers from Docker's config.json", err)
	case untrusted:
		return fmt.Errorf("%w\nhint: name its CA with --ca FILE", err)
	}
	return err
}

// choose refuses another platform's image before any layer is fetched.
func choose(found *remote.Descriptor, guest string) (image v1.Image, err error) {
	if found.MediaType.IsIndex() {
		image, err = fromIndex(found, guest)
	} else {
		image, err = found.Image()
	}
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	return image, jobwire.CheckPlatform(config.OS, config.Architecture, guest)
}

func fromIndex(found *remote.Descriptor, guest string) (v1.Image, error) {
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	// The least variant runs on every CPU.
	variant := func(d v1.Descriptor) string { return cmp.Or(d.Platform, &v1.Platform{}).Variant }
	var others []string
	for _, d := range slices.SortedStableFunc(slices.Values(listing.Manifests), func(a, b v1.Descriptor) int { return cmp.Compare(variant(a), variant(b)) }) {
		if p := cmp.Or(d.Platform, &v1.Platform{}); d.MediaType.IsImage() && jobwire.CheckPlatform(p.OS, p.Architecture, guest) == nil {
			return index.Image(d.Digest)
		} else if p.OS != "unknown" { // That is an attestation.
			others = append(others, p.String())
		}
	}
	return nil, fmt.Errorf("the image is for %s, and guests here are linux/%s", cmp.Or(strings.Join(others, ", "), "no platform"), guest)
}

// writeLayout writes an image as the tarball of an OCI layout. The library checks each digest, and the job does again.
func writeLayout(image v1.Image, to io.Writer, setTotal func(int64)) error {
	manifest, manifestErr := image.Manifest()
	rawManifest, rawErr := image.RawManifest()
	config, configErr := image.RawConfigFile()
	digest, digestErr := image.Digest()
	if err := cmp.Or(manifestErr, rawErr, configErr, digestErr); err != nil {
		return err
	}
	out := tar.NewWriter(to)
	add := func(name string, size int64, contents io.Reader) error {
		err := out.WriteHeader(&tar.Header{Name: name, Size: size})
		if err == nil {
			_, err = io.Copy(out, contents)
		}
		return err
	}
	blob := func(h v1.Hash) string { return "blobs/" + h.Algorithm + "/" + h.Hex }
	index, _ := json.Marshal(v1.IndexManifest{Manifests: []v1.Descriptor{{Digest: digest}}}) // It is plain data.
	for name, data := range map[string][]byte{"oci-layout": nil, "index.json": index, blob(digest): rawManifest, blob(manifest.Config.Digest): config} {
		if err := add(name, int64(len(data)), bytes.NewReader(data)); err != nil {
			return err
		}
	}
	var total int64
	for _, d := range manifest.Layers {
		total += d.Size
	}
	setTotal(total)
	for i, d := range manifest.Layers {
		layer, err := image.LayerByDigest(d.Digest)
		var contents io.ReadCloser
		if err == nil {
			contents, err = layer.Compressed()
		}
		if err == nil {
			err = cmp.Or(add(blob(d.Digest), d.Size, contents), contents.Close())
		}
		if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return out.Close()
}
