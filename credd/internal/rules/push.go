package rules

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"quoll/credd/internal/gitpush"
	"quoll/internal/policy/branches"
)

// maxDiscarded bounds the pack of a refused push that is read, since git reads no answer until it has sent it all.
const maxDiscarded = 2 << 30

// A pushGrant is what the rules that cover a push allow together.
type pushGrant struct {
	anyRef bool
	glob   branches.Glob
}

func pushGrantOf(covering []*rule) pushGrant {
	var grant pushGrant
	var globs []string
	for _, r := range covering {
		if r.GitPush {
			grant.anyRef = grant.anyRef || r.Branches == ""
			globs = append(globs, r.Branches)
		}
	}
	grant.glob = branches.Glob(strings.Join(globs, ","))
	return grant
}

// objection returns "" for a command that is allowed.
func (g pushGrant) objection(push gitpush.Push, command gitpush.Command) string {
	switch {
	//guard:push-deletions
	case command.Deletes:
		return "no ref may be deleted from a VM"
	case g.anyRef:
		return ""
	//guard:push-branches
	case !g.glob.Matches(command.Ref):
		return fmt.Sprintf("this VM may push only to branches that match %.200s", g.glob)
	case push.HasOptions():
		return "push options can have a server merge into other branches, so they need a plain :push"
	}
	return ""
}

// admitPush passes a push only if it passes whole.
func admitPush(request *http.Request, grant pushGrant) *Refusal {
	if len(request.Header.Values("Content-Encoding")) > 0 {
		return &Refusal{Reason: "a compressed push cannot be checked"}
	}
	push, err := gitpush.Read(request.Body)
	if err != nil {
		return &Refusal{Reason: err.Error()}
	}
	first := slices.IndexFunc(push.Commands, func(c gitpush.Command) bool { return grant.objection(push, c) != "" })
	if first < 0 {
		request.Body = replayedBody{io.MultiReader(bytes.NewReader(push.Raw), request.Body), request.Body}
		request.URL.RawQuery = ""
		return nil
	}

	refused := push.Commands[first]
	refusal := &Refusal{Reason: fmt.Sprintf("%.200s: %s", refused.Ref, grant.objection(push, refused))}
	if !push.WantsReport() {
		return refusal
	}
	_, _ = io.Copy(io.Discard, io.LimitReader(request.Body, maxDiscarded)) // It is refused either way.
	refusal.Answer = &Answer{
		Status:      http.StatusOK,
		ContentType: "application/x-git-receive-pack-result",
		Body: push.Report(func(c gitpush.Command) string {
			return "quoll: " + cmp.Or(grant.objection(push, c), "another ref in this push was refused")
		}),
	}
	return refusal
}

// A replayedBody starts again with what has been read of it.
type replayedBody struct {
	io.Reader
	io.Closer
}
