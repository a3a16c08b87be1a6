package e2e

import (
	"crypto/md5"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
)

const s3Host, bedrockHost = "s3.eu-west-1.amazonaws.com", "bedrock-runtime.eu-west-1.amazonaws.com"

var (
	lastingKeys   = aws.Credentials{AccessKeyID: "LASTING", SecretAccessKey: "made-up-lasting-secret"}
	temporaryKeys = aws.Credentials{
		AccessKeyID: "TEMPORARY", SecretAccessKey: "made-up-temporary-secret", SessionToken: "made-up-session-token",
	}
)

// awsFlags gives the user two profiles, and serves S3 for the first and Bedrock for the second. The second's
// credential_process first gives keys that are about to expire, and that the server no longer takes.
func (u *user) awsFlags(s3, bedrock http.Handler) []string {
	u.env = append(u.env, "AWS_EC2_METADATA_DISABLED=true")
	u.write(".aws/credentials", fmt.Sprintf("[files]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s\r\n",
		lastingKeys.AccessKeyID, lastingKeys.SecretAccessKey))
	u.write(".aws/config", "[profile models]\ncredential_process = sh keys.sh\n[profile empty]\nregion = eu-west-1\n")
	const printKeys = `echo '{"Version":1,"AccessKeyId":%q,"SecretAccessKey":%q,"SessionToken":%q,"Expiration":%q}'`
	in := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }
	u.write("keys.sh", fmt.Sprintf("if mkdir asked 2>/dev/null; then "+printKeys+"; else "+printKeys+"; fi",
		"OLD", "made-up-old-secret", "made-up-old-token", in(time.Minute),
		temporaryKeys.AccessKeyID, temporaryKeys.SecretAccessKey, temporaryKeys.SessionToken, in(time.Hour)))

	hosts := http.NewServeMux()
	hosts.Handle(s3Host+"/", mock.AWS(func(string) aws.Credentials { return lastingKeys }, s3))
	hosts.Handle(bedrockHost+"/", mock.AWS(func(string) aws.Credentials { return temporaryKeys }, bedrock))
	server := u.serve("127.0.0.1:443", hosts, s3Host, bedrockHost)
	u.write("ca.pem", string(server.CA))
	return []string{
		"--aws", "files@" + s3Host, "--aws", "models@" + bedrockHost, "--ca", u.path("ca.pem"),
		"--resolve", s3Host + "=127.0.0.1", "--resolve", bedrockHost + "=127.0.0.1",
	}
}

func TestAWSProfilesSignOnTheHost(t *testing.T) {
	u := newUser(t)
	u.boot(u.awsFlags(mock.Say("a file"), mock.Say("you sent "+temporaryKeys.SessionToken))...)
	// credd takes only the scope from a guest's signature, so any will do.
	fetch := func(service, host string) string {
		return `wget -qO- --post-data {} --header "Authorization: AWS4-HMAC-SHA256 ` +
			`Credential=$AWS_ACCESS_KEY_ID/20260101/$AWS_REGION/` + service + `/aws4_request, SignedHeaders=host, ` +
			`Signature=` + strings.Repeat("0", 64) + `" https://` + host + "/a%20b"
	}
	assert.Equal(t, "a file", u.sh(fetch("s3", s3Host)))
	assert.Equal(t, "you sent *********************", u.sh(fetch("bedrock", bedrockHost)))
	u.crash("credd")
	u.sh(fetch("bedrock", bedrockHost))
	assert.Contains(t, u.must("inspect", "vm"), "files@"+s3Host)

	for profile, want := range map[string]string{"missing": "has that profile", "empty": "AWS profile empty"} {
		assert.Contains(t, u.quoll("update", "vm", "--aws", profile+"@other.test").stderr, want)
	}
	u.must("update", "vm", "--unaws", "files")
	assert.NotZero(t, u.try(fetch("s3", s3Host)).status)
	u.sh(fetch("bedrock", bedrockHost))
}

func TestTheAWSCLI(t *testing.T) {
	u := newUser(t)
	u.must("image", "import", madeWithMicromamba(t, "aws.tar"), "aws")
	contents := strings.Repeat("0123456789", 900_000) // The CLI fetches this much in ranges.
	var uploads recorder
	s3 := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, md5.Sum([]byte(contents))))
		if r.Method != http.MethodPut {
			http.ServeContent(w, r, "", time.Now(), strings.NewReader(contents))
			return
		}
		body, _ := io.ReadAll(r.Body) // Then it is recorded short.
		uploads.add(r.URL.Path + " " + string(body))
	}
	const answer = `{"output":{"message":{"role":"assistant","content":[{"text":"an answer"}]}},` +
		`"stopReason":"end_turn","usage":{"inputTokens":12,"outputTokens":5,"totalTokens":17}}`
	flags := u.awsFlags(http.HandlerFunc(s3), mock.Say(answer))
	u.boot(append(flags, "--image", "aws", "--cpus", "1", "-e", "PATH=/opt/aws/bin:/usr/bin", "-e", "AWS_PAGER=")...)
	u.sh(`mkdir ~/.aws; printf '[default]\ns3 =\n  addressing_style = path\n' >~/.aws/config; env >~/variables`)

	u.sh(`echo an upload >note; aws s3 cp note 's3://bucket/a b+c/é=.txt'`)
	require.Len(t, uploads.all(), 1)
	assert.Regexp(t, `(?s)^/bucket/a b\+c/é=.txt .*an upload\n`, uploads.all()[0])
	assert.Contains(t, u.sh(`aws s3 cp --quiet s3://bucket/large large; md5sum large`),
		fmt.Sprintf("%x", md5.Sum([]byte(contents))))
	assert.Contains(t, u.sh(`aws bedrock-runtime converse --model-id eu.maker.model-v1:0 `+
		`--messages '[{"role":"user","content":[{"text":"a question"}]}]'`), "an answer")
	want := usageRow{"vm", bedrockHost, "eu.maker.model-v1:0", audit.Counts{Requests: 1, Input: 12, Output: 5}}
	assert.Equal(t, []usageRow{want}, decode[[]usageRow](u, u.must("usage", "--json")))
	u.requireNeverHeld("vm", lastingKeys.SecretAccessKey, temporaryKeys.SecretAccessKey, temporaryKeys.SessionToken)
}

func TestClaudeCodeOnBedrock(t *testing.T) {
	packages := madeWithMicromamba(t, "agents")
	u := newUser(t)
	model := mock.Model{Script: "echo edited >>notes.txt", Text: "All done here.", Tally: &mock.Tally{}}
	flags := u.awsFlags(http.NotFoundHandler(), model)
	u.npmRegistry(packages)
	u.must("image", "import", packages+"/node.tar", "node:22")
	u.env = u.withoutPackageManagers()
	u.write("project/notes.txt", "first\n")

	args := slices.Concat([]string{"agent", "claude", "--cpus", "1"}, flags, []string{"--", "-p", "edit the file"})
	r := u.finish(u.inProject("project", args...))
	require.Zero(t, r.status, r.stdout+r.stderr)
	t.Log(r.stderr)
	assert.Contains(t, r.stdout, "All done here.")
	assert.Contains(t, u.must("diff", "claude-project"), "+edited")
	assert.Equal(t, model.Tally.Sum(), u.used("claude-project"))
	assert.Contains(t, u.must("events", "--timeline", "claude-project"), "Bash "+model.Script)
}
