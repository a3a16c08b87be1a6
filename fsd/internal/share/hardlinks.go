package share

import (
	"errors"
	"time"

	"quoll/fsd/internal/tree"
	"quoll/internal/policy/paths"
)

// No guest can give a guarded file a second name, but the host can. Only a scan of the share finds such a name.

// clockSlack allows for file systems whose times are coarse.
const clockSlack = 2 * time.Second

// A linkSurvey is the last scan of a share for guarded files that have several names.
type linkSurvey struct {
	began, expires time.Time
	refusals       map[tree.FileID]error
	incomplete     bool
}

// checkOtherNames refuses a change to a file of which any name is guarded.
func (s *Server) checkOtherNames(h *handle) error {
	n := h.node
	if !n.root.Rules.Protect || n.kind != tree.File {
		return nil
	}
	stat, err := tree.Fstat(h.fd)
	if err != nil {
		return err
	}
	if stat.Nlink <= 1 {
		n.links = 1
		return nil
	}
	survey := &n.root.links
	mayHaveNewName := stat.Links() != n.links && time.Unix(stat.Ctim.Unix()).After(survey.began.Add(-clockSlack))
	if mayHaveNewName || time.Now().After(survey.expires) {
		if err := s.surveyLinks(n); err != nil {
			return err
		}
	}
	if refusal := survey.refusals[stat.ID()]; refusal != nil {
		return refusal
	}
	if survey.incomplete {
		return n.refuse(paths.ReasonLinksUnknown)
	}
	n.links = stat.Links()
	return nil
}

func (s *Server) surveyLinks(n *node) error {
	survey := linkSurvey{began: time.Now(), refusals: map[tree.FileID]error{}}
	err := s.scanFrom(n, nil, func(f *folder, name string, stat *tree.Stat) error {
		if stat.Nlink <= 1 {
			return nil
		}
		if refusal := f.place.Child(name).CheckHardLink(tree.File); refusal != nil {
			survey.refusals[stat.ID()] = refusal
		}
		return nil
	})
	survey.incomplete = errors.Is(err, errScanIncomplete)
	if err != nil && !survey.incomplete {
		return err
	}
	survey.expires = restUntil(survey.began)
	n.root.links = survey
	return nil
}

// noteLinked saves a scan for a name that the guest has itself given to the file, which stat describes as it was.
func (n *node) noteLinked(stat *tree.Stat) {
	if stat.Nlink == 1 || stat.Links() == n.links {
		n.links = stat.Links() + 1
	}
}
