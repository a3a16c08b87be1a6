package e2e

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

func packAs(encoding, text string) []byte {
	var out bytes.Buffer
	var packer io.WriteCloser
	switch encoding {
	case "gzip":
		packer = gzip.NewWriter(&out)
	case "deflate":
		packer = zlib.NewWriter(&out)
	case "br":
		packer = brotli.NewWriter(&out)
	case "zstd":
		packer, _ = zstd.NewWriter(&out) // It has no option to refuse.
	default:
		return []byte(text)
	}
	_, _ = io.WriteString(packer, text) // A buffer cannot fail.
	_ = packer.Close()
	return out.Bytes()
}

// serveEncoded answers in the encoding that ends the path, with ranges.
func serveEncoded(w http.ResponseWriter, r *http.Request, text string) {
	encoding := path.Base(r.URL.Path)
	data := packAs(encoding, text)
	if encoding != "identity" {
		w.Header().Set("Content-Encoding", encoding)
	}
	if r.Header.Get("Range") == "" {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

var contentEncodings = []string{"identity", "gzip", "deflate", "br", "zstd"}

// Each client saves what it gets from $1/ENCODING, for each of $2, in the working directory.
var savingClients = map[string]string{
	"curl": `urls="$1/{$2}"
	for version in 1.0 1.1 2; do
		set --
		for way in "get" "head -I" "post -d sent" "put -X PUT -d sent" "delete -X DELETE" \
				"range -r 5-40" "rest -r 9-" "decoded --compressed"; do
			name=${way%% *}
			set -- "$@" --next -sS --http$version ${way#$name} --cacert /tmp/ca.pem \
					-w "%{http_code} %{http_version}\n" -o "$version-$name-#1" "$urls"
		done
		shift
		curl "$@" >$version
	done
	sed -i '/^date:/Id' *head-*`,
	"python": `python3 -c '
import sys, urllib.request
for encoding in sys.argv[2].split(","):
    for method in "GET", "POST":
        with urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/" + encoding, method=method)) as reply:
            open(method + encoding, "wb").write(reply.read() + reply.headers["Content-Length"].encode())' $1 $2`,
	"node": `node -e '
const fs = require("fs"), http2 = require("http2"), [url, encodings] = process.argv.slice(1);
(async () => {
  const session = http2.connect(url);
  for (const encoding of encodings.split(",")) {
    fs.writeFileSync("fetch-" + encoding, Buffer.from(await (await fetch(url + "/" + encoding)).arrayBuffer()));
    await fs.promises.writeFile("http2-" + encoding, session.request({":path": "/" + encoding}));
  }
  session.close();
})()' $1 $2`,
}

func TestClientsGetTheSameBytesThroughCreddAsThroughAPlainGrant(t *testing.T) {
	u := newUser(t)
	image := u.importRuntimes()
	text := strings.Repeat("archive\n", 8000) + rand.Text()
	server := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		serveEncoded(w, r, strings.Replace(r.Method, "HEAD", "GET", 1)+string(sent)+text)
	}), "plain.test", "keyed.test")
	u.write("ca.pem", string(server.CA))
	u.storeSecret("KEY", "made-up-"+rand.Text())
	u.boot(append(image, "--ca", "ca.pem", "--allow", fmt.Sprint("plain.test:", server.Port),
		"--secret", fmt.Sprint("KEY@keyed.test:", server.Port),
		"--resolve", "plain.test=127.0.0.1", "--resolve", "keyed.test=127.0.0.1")...)
	// For each connection, curl reads all the CAs that it is given.
	u.sh(`cp "$NODE_EXTRA_CA_CERTS" /tmp/ca.pem`)
	for name, script := range savingClients {
		u.run(name, func(u *user) {
			sums := func(host string) string {
				url := fmt.Sprintf("https://%s:%d", host, server.Port)
				return u.must("exec", "vm", "sh", "-ec", "cd $(mktemp -d)\n"+script+"\nsha256sum *", "sh", url,
					strings.Join(contentEncodings, ","))
			}
			plain := sums("plain.test")
			assert.Equal(u, plain, sums("keyed.test"))
			if name != "python" {
				assert.Contains(u, plain, fmt.Sprintf("%x", sha256.Sum256(packAs("gzip", "GET"+text))))
			}
		})
	}
	assert.Empty(t, u.journalled(audit.EventMask))
}

func TestAnEchoedKeyIsMaskedAndReported(t *testing.T) {
	u := newUser(t)
	key := "made-up-" + rand.Text()
	server := u.serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch echo := r.Header.Get("Authorization"); r.URL.Path {
		case "/wrapped":
			encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", 42) + echo))
			fmt.Fprintf(w, "%s\n%s\n", encoded[:76], encoded[76:])
		case "/file":
			fmt.Fprint(w, "postgres://db")
		default:
			serveEncoded(w, r, echo)
		}
	}), "api.test")
	origin := fmt.Sprint("api.test:", server.Port)
	u.write("ca.pem", string(server.CA))
	u.storeSecret("KEY", key)
	u.storeSecret("PASSWORD", "postgres")
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	flags := []string{
		"--image", "debian", "--ca", "ca.pem", "--secret", "KEY@" + origin, "--secret", "PASSWORD@" + origin,
		"--resolve", "api.test=127.0.0.1",
	}
	u.boot(flags...)
	curl := `curl -sS -H "Authorization: $KEY" https://` + origin
	stars := strings.Repeat("*", len(key))

	u.run("in ranges", func(u *user) {
		assert.Equal(u, stars, u.sh(curl+"/identity -r 0-19;"+curl+"/identity -r 20-"))
	})
	u.run("in wrapped base64", func(u *user) {
		assert.Regexp(u, `^(eHh4){14}\*+\n\*+=*\n$`, u.sh(curl+"/wrapped"))
	})
	u.run("in each encoding", func(u *user) {
		for _, encoding := range contentEncodings {
			assert.Equal(u, stars, u.sh(curl+"/"+encoding+" --compressed"), encoding)
		}
	})

	masked := audit.Event{Kind: audit.EventMask, Secret: "PASSWORD", Target: origin, Method: "GET", Path: "/file"}
	note := "the reply to GET " + origin + "/file held the secret PASSWORD, which was masked"
	u.run("by exec, each time", func(u *user) {
		for range 3 {
			r := u.try(curl + "/file")
			assert.Equal(u, "********://db", r.stdout)
			assert.Contains(u, r.stderr, note)
		}
		assert.Contains(u, u.journalled(audit.EventMask), masked)
		assert.Empty(u, u.try("true").stderr)
	})
	u.run("by run, and in its report", func(u *user) {
		r := u.quoll(slices.Concat(
			[]string{"run", "--report", "report.json"}, flags, []string{"--", "sh", "-c", curl + "/file"},
		)...)
		require.Zero(u, r.status, r.stderr)
		assert.Equal(u, 1, strings.Count(r.stderr, note), r.stderr)
		assert.Equal(u, []audit.Event{masked}, decode[struct{ Masked []audit.Event }](u, u.read("report.json")).Masked)
	})
}

func TestManyDownloadsAtOnceThroughCreddAllArrive(t *testing.T) {
	const downloads, size = 120, 256 << 10
	u := newUser(t)
	server := u.serve("127.0.0.1", mock.Say(strings.Repeat("a line.\n", size/8)), "api.test")
	u.write("ca.pem", string(server.CA))
	u.storeSecret("KEY", "made-up-"+rand.Text())
	u.must("image", "import", filepath.Join(sandbox, "debian.tar"), "debian")
	u.boot("--image", "debian", "--ca", "ca.pem", "--secret", fmt.Sprint("KEY@api.test:", server.Port),
		"--resolve", "api.test=127.0.0.1")
	for _, version := range []string{"--http1.1 --parallel-immediate", "--http2"} {
		const curl = `curl -sS --no-progress-meter %s --cacert "$NODE_EXTRA_CA_CERTS" -Z --parallel-max %d \
			-w '%%{size_download}\n' -o /dev/null https://api.test:%d/[1-%[2]d]`
		got := u.sh(fmt.Sprintf(curl, version, downloads, server.Port))
		assert.Equal(t, strings.Repeat(fmt.Sprintln(size), downloads), got)
	}
	assert.Empty(t, u.journalled(audit.EventDeny))
}
