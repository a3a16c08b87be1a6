// Package tokens reads and spells numbers of a model's tokens, such as 2M.
package tokens

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// A Budget is a value of --token-budget. Zero is a setting that was never given.
type Budget int64

// None is a budget that has been taken away.
const None Budget = -1

// maxBudget is far above what any account can use, and far below where a sum would overflow.
const maxBudget = 1e15

var (
	budgetSyntax = regexp.MustCompile(`^(\d{1,16}(?:\.\d{1,9})?) ?([kmbg]?)$`)
	multipliers  = map[string]int64{"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9}
)

// ParseBudget takes a number with k, M or B for thousands, millions or billions, or the word none.
func ParseBudget(text string) (Budget, error) {
	plain := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(text), "_", ""))
	if plain == "none" {
		return None, nil
	}
	if match := budgetSyntax.FindStringSubmatch(plain); match != nil {
		count, _ := new(big.Rat).SetString(match[1]) // The syntax is that of a number.
		count.Mul(count, big.NewRat(multipliers[match[2]], 1))
		if count.IsInt() && count.Sign() > 0 && count.Cmp(big.NewRat(maxBudget, 1)) <= 0 {
			return Budget(count.Num().Int64()), nil
		}
	}
	return 0, fmt.Errorf("give a number of tokens above zero, such as 500k or 2M, or none, not %.40q", text)
}

// Limit returns zero if there is no budget.
func (b Budget) Limit() int64 { return max(int64(b), 0) }

// Covers reports whether a cap of b allows the other budget.
func (b Budget) Covers(other Budget) bool { return b.Limit() == 0 || other.Limit() > 0 && other <= b }

// String returns the budget exactly, in the form that --token-budget takes.
func (b Budget) String() string {
	switch {
	case b.Limit() == 0:
		return "none"
	case b >= 1e6 && b%1e5 == 0:
		return strconv.FormatFloat(float64(b)/1e6, 'f', -1, 64) + "M"
	case b%1e3 == 0:
		return fmt.Sprint(int64(b/1e3), "k")
	}
	return strconv.FormatInt(int64(b), 10)
}

// Round spells a count in a few characters, such as 12.3k.
func Round(count int64) string {
	switch {
	case count < 1e4:
		return strconv.FormatInt(count, 10)
	case count < 999_950:
		return fmt.Sprintf("%.1fk", float64(count)/1e3)
	}
	return fmt.Sprintf("%.2fM", float64(count)/1e6)
}
