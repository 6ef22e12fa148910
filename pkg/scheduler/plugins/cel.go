package plugins

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/ext"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/library"

	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// costLimit bounds one evaluation on one cluster, in CEL's units of about one operation.
const costLimit = 10_000

var celEnv = sync.OnceValues(func() (*cel.Env, error) {
	env, err := cel.NewEnv(
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		ext.Strings(),
		library.SemverLib(library.SemverVersion(1)),
		library.Quantity(),
		// The library's parser does work that the cost limit cannot see, on text that members supply.
		cel.Function("quantity", cel.Overload("string_to_quantity", []*cel.Type{cel.StringType}, apiservercel.QuantityType, cel.UnaryBinding(toQuantity))),
		cel.Function("isQuantity", cel.Overload("is_quantity_string", []*cel.Type{cel.StringType}, cel.BoolType, cel.UnaryBinding(func(text ref.Val) ref.Val {
			return types.Bool(!types.IsError(toQuantity(text)))
		}))),
	)
	if err != nil {
		return nil, err
	}
	// As an object and not a map, "cluster" makes a mistyped field a compile error.
	texts := apiservercel.NewMapType(apiservercel.StringType, apiservercel.StringType, -1)
	cluster := apiservercel.NewObjectType("flotilla.Cluster", map[string]*apiservercel.DeclField{
		"name":       apiservercel.NewDeclField("name", apiservercel.StringType, true, nil, nil),
		"labels":     apiservercel.NewDeclField("labels", texts, true, nil, nil),
		"properties": apiservercel.NewDeclField("properties", texts, true, nil, nil),
	})
	options, err := apiservercel.NewDeclTypeProvider(cluster).EnvOptions(env.CELTypeProvider())
	if err != nil {
		return nil, err
	}
	return env.Extend(append(options, cel.Variable("cluster", cluster.CelType()))...)
})

func toQuantity(text ref.Val) ref.Val {
	s, ok := text.(types.String)
	if !ok {
		return types.MaybeNoSuchOverloadErr(text)
	}
	q, err := framework.ParseQuantity(string(s))
	if err != nil {
		return types.NewErr("%.64q is not a quantity", string(s))
	}
	return apiservercel.Quantity{Quantity: &q}
}

// expression is a compiled celSelector.
type expression struct {
	program cel.Program

	mu sync.Mutex
	// answers, by index in the fleet, spare a pass the clusters that have not changed.
	answers []answer
}

type answer struct {
	serial  uint64
	matches bool
	err     error
}

func compileExpression(source string) (*expression, error) {
	env, err := celEnv()
	if err != nil {
		return nil, fmt.Errorf("setting up CEL: %w", err)
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("line %d, column %d: %s", first.Location.Line(), first.Location.Column()+1, first.Message)
	}
	if !checked.OutputType().IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("must give a bool, not %s", checked.OutputType())
	}
	if err := checkLiterals(env, checked.NativeRep()); err != nil {
		return nil, err
	}
	program, err := env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.CostLimit(costLimit), cel.CostTracking(&library.CostEstimator{}))
	if err != nil {
		return nil, err
	}
	return &expression{program: program}, nil
}

// checkLiterals finds a mistake such as quantity('8GB') now, as it would fail on every cluster.
func checkLiterals(env *cel.Env, tree *ast.AST) error {
	variable := func(arg ast.Expr) bool { return arg.Kind() != ast.LiteralKind }
	for _, function := range []string{"quantity", "semver"} {
		for _, call := range ast.MatchDescendants(ast.NavigateAST(tree), ast.FunctionMatcher(function)) {
			if slices.ContainsFunc(call.AsCall().Args(), variable) {
				continue
			}
			program, err := env.PlanProgram(ast.NewCheckedAST(ast.NewAST(call, tree.SourceInfo()), tree.TypeMap(), tree.ReferenceMap()))
			if err == nil {
				_, _, err = program.Eval(cel.NoVars())
			}
			if err != nil {
				return fmt.Errorf("the argument of %s: %w", function, err)
			}
		}
	}
	return nil
}

func (e *expression) matches(c framework.Candidate) (bool, error) {
	if c.Index < 0 {
		return e.eval(c.Cluster)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if missing := c.Index + 1 - len(e.answers); missing > 0 {
		e.answers = append(e.answers, make([]answer, missing)...)
	}
	a := &e.answers[c.Index]
	if a.serial != c.Serial() {
		a.serial = c.Serial()
		a.matches, a.err = e.eval(c.Cluster)
	}
	return a.matches, a.err
}

func (e *expression) eval(c *framework.Cluster) (bool, error) {
	out, _, err := e.program.Eval(map[string]any{"cluster": map[string]any{
		"name":       c.Name,
		"labels":     newSortedMap(c.Labels),
		"properties": newSortedMap(c.Properties),
	}})
	return out == types.True, err
}

// sortedMap loops over its keys in order. In Go's random order, the result, the
// cost and the first error of one expression could differ from pass to pass.
type sortedMap struct {
	traits.Mapper
	entries map[string]string
}

func newSortedMap(entries map[string]string) sortedMap {
	return sortedMap{types.NewStringStringMap(types.DefaultTypeAdapter, entries), entries}
}

func (m sortedMap) Iterator() traits.Iterator {
	return types.NewStringList(types.DefaultTypeAdapter, slices.Sorted(maps.Keys(m.entries))).Iterator()
}

var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// stableText is a CEL error without the live values that it quotes, and of bounded length.
func stableText(err error) string {
	return fmt.Sprintf("%.200s", quoted.ReplaceAllString(err.Error(), "a value"))
}
