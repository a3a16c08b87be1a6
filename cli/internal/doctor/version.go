package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// release is a major, a minor and a patch number.
type release [3]int

var releaseSyntax = regexp.MustCompile(`(\d+)\.(\d+)(?:\.(\d+))?`)

// parseRelease returns the first version in a text, or 0.0.0 if it has none.
func parseRelease(text string) release {
	var r release
	if match := releaseSyntax.FindStringSubmatch(text); match != nil {
		for i, number := range match[1:] {
			r[i], _ = strconv.Atoi(number) // A missing patch number is zero.
		}
	}
	return r
}

func (r release) before(other release) bool { return slices.Compare(r[:], other[:]) < 0 }

// series returns the first release that has the same major and minor number.
func (r release) series() release { return release{r[0], r[1], 0} }

func (r release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }
