package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
)

// registry is Debian's docker-registry, on loopback.
type registry struct {
	*user
	address, folder, password string
}

// registry wants the password, unless that is empty, from the user "me".
func (u *user) registry(password string) registry {
	if _, err := exec.LookPath("docker-registry"); err != nil && os.Getenv("CI") == "" {
		u.Skip("./task test installs docker-registry only with apt")
	}
	r := registry{u, fmt.Sprint("127.0.0.1:", u.freePort()), u.TempDir(), password}
	config := fmt.Sprintf("version: 0.1\nlog: {level: error}\nstorage: {filesystem: {rootdirectory: %q}}\n"+
		"http: {addr: %q}\n", r.folder, r.address)
	if password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		require.NoError(u, errors.Join(err, os.WriteFile(r.folder+"/passwords", append([]byte("me:"), hash...), 0o600)))
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", r.folder+"/passwords")
	}
	require.NoError(u, os.WriteFile(r.folder+"/config.yml", []byte(config), 0o600))
	cmd := exec.CommandContext(u.Context(), "docker-registry", "serve", r.folder+"/config.yml")
	cmd.Env = u.env
	require.NoError(u, cmd.Start())
	u.Cleanup(func() { statusOf(cmd) })
	u.eventually("the registry listens", func() bool {
		conn, err := net.Dial("tcp", r.address)
		return err == nil && conn.Close() == nil
	})
	return r
}

func (u *user) freePort() uint16 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(u, err)
	defer listener.Close()
	return portOf(listener.Addr())
}

// push returns the reference to pull.
func (r registry) push(tag string, what remote.Taggable) string {
	ref, err := name.ParseReference(r.address + "/" + tag)
	require.NoError(r, err)
	require.NoError(r, remote.Push(ref, what, remote.WithAuth(&authn.Basic{Username: "me", Password: r.password})))
	return ref.String()
}

// blob returns where the registry keeps a layer.
func (r registry) blob(l v1.Layer) string {
	digest, _ := l.Digest()
	return filepath.Join(r.folder, "docker/registry/v2/blobs/sha256", digest.Hex[:2], digest.Hex, "data")
}

// layerEntry is one entry of a layer. A name that ends in a slash is a folder's.
type layerEntry struct {
	tar.Header
	text string
}

func file(name, text string) layerEntry { return layerEntry{tar.Header{Name: name, Mode: 0o755}, text} }

// packedLayer knows its digest from before it was compressed.
type packedLayer struct {
	v1.Layer
	plain v1.Layer
}

func (l packedLayer) DiffID() (v1.Hash, error) { return l.plain.Digest() }

func (u *user) layer(kind types.MediaType, members ...layerEntry) v1.Layer {
	var plain, packed bytes.Buffer
	out := tar.NewWriter(&plain)
	for _, m := range members {
		m.Size = int64(len(m.text))
		require.NoError(u, out.WriteHeader(&m.Header))
		_, _ = out.Write([]byte(m.text)) // Close says.
	}
	require.NoError(u, out.Close())
	layer := static.NewLayer(plain.Bytes(), kind)
	var packer io.WriteCloser
	switch kind {
	case types.OCILayer:
		packer, _ = gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	case types.OCILayerZStd:
		packer, _ = zstd.NewWriter(&packed)
	default:
		return layer
	}
	_, err := packer.Write(plain.Bytes())
	require.NoError(u, errors.Join(err, packer.Close()))
	return packedLayer{static.NewLayer(packed.Bytes(), kind), layer}
}

func (u *user) busybox() string {
	program, err := os.ReadFile(filepath.Join(sandbox, "busybox"))
	require.NoError(u, err)
	return string(program)
}

// shell is a layer with BusyBox, whose sh runs its other programs by itself.
func (u *user) shell() v1.Layer {
	return u.layer(types.OCILayer,
		file("bin/sh", u.busybox()),
		layerEntry{Header: tar.Header{Name: "bin/sleep", Typeflag: tar.TypeLink, Linkname: "bin/sh"}},
		file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
		file("etc/group", "root:x:0:\napp:x:1001:\nextra:x:50:app\n"),
	)
}

func (u *user) image(architecture string, config v1.Config, layers ...v1.Layer) v1.Image {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base,
		&v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	require.NoError(u, err)
	image, err = mutate.AppendLayers(image, layers...)
	require.NoError(u, err)
	return image
}

// tinyImage returns an image that can be told from others by the user in its config.
func (u *user) tinyImage(architecture, user string) v1.Image {
	return u.image(architecture, v1.Config{User: user}, u.layer(types.OCILayer, file("etc/motd", user)))
}

// imageDisks lists what is stored for images and kernels.
func (u *user) imageDisks() []string {
	paths, _ := filepath.Glob(u.path(".local/share/quoll/images/disks/*"))
	return paths
}
