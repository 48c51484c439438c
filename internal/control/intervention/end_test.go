package intervention

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// The dull version is a stack: what is in force is its top, once the expired are gone.
func TestReplacedInterventionsReturnAsFromAStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, random := start(t), rand.New(rand.NewPCG(1, 2))
		var stack []apiv1.Intervention
		for step := range 300 {
			switch move := random.IntN(10); {
			case move < 4 && len(stack) < MaxWaiting:
				stack = append(stack, create(t, r, "pin", "a", time.Duration(random.IntN(8))*time.Minute))
			case move < 6 && len(stack) > 0:
				i, restore := random.IntN(len(stack)), random.IntN(3) > 0
				if _, err := r.End(t.Context(), Ending{ID: stack[i].ID, Actor: "bo", Restore: restore}); err != nil {
					t.Fatal(err)
				}
				if i == len(stack)-1 && !restore {
					stack = nil
				} else {
					stack = slices.Delete(stack, i, i+1)
				}
			default:
				time.Sleep(time.Minute)
			}
			time.Sleep(time.Millisecond)
			stack = timeLeft(stack, time.Now())
			want := idsOf(stack[max(len(stack)-1, 0):])
			if got := idsOf(r.Active()); !slices.Equal(got, want) {
				t.Fatalf("step %d: in force %v, want %v", step, got, want)
			}
			synctest.Wait()
			if len(want) > 0 && r.Ended()[want[0]] {
				t.Fatalf("step %d: %v is in force, and on record as ended", step, want)
			}
		}
	})
}

func TestAStandingInterventionOutlastsAnyNumberOfBriefOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		standing := create(t, r, "pin", "a", 0)
		for range 3 * MaxWaiting {
			create(t, r, "pin", "a", time.Minute)
		}
		if err := r.Adopt(t.Context(), standing); err != nil || len(r.Active()[0].Replaces) != MaxWaiting {
			t.Errorf("adopting one that waits: %v, %+v", err, r.Active())
		}
		time.Sleep(time.Minute)
		if got := idsOf(r.Active()); !slices.Equal(got, []string{standing.ID}) {
			t.Errorf("in force: %v", got)
		}
		if _, err := r.Overwrite(t.Context(), "ana", apiv1.InterventionRequest{Kind: "pin", Target: "a", ForSeconds: 1}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if got := r.Active(); len(got) != 0 {
			t.Errorf("what was overwritten has returned: %v", got)
		}
	})
}

func TestRestoringAfterAPlainUndo(t *testing.T) {
	r := start(t)
	first, second := create(t, r, "pin", "a", time.Hour), create(t, r, "pin", "a", 0)
	if _, err := r.Undo(t.Context(), "bo", second.ID); err != nil {
		t.Fatal(err)
	}
	restore := Ending{ID: second.ID, Actor: "bo", Restore: true}
	_, err := r.End(t.Context(), restore)
	if active := r.Active(); err != nil || len(active) != 1 || !active[0].ExpiresAt.Equal(first.ExpiresAt) {
		t.Errorf("in force: %+v, %v", active, err)
	}
	if _, err := r.End(t.Context(), restore); !errors.Is(err, ErrInvalid) {
		t.Errorf("restoring twice: %v", err)
	}
}

func TestRestoringAfterAPlainUndoKeepsAllThatWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		create(t, r, "pin", "a", 0)
		create(t, r, "pin", "a", time.Hour)
		last := create(t, r, "pin", "a", time.Minute)
		for _, restore := range []bool{false, true} {
			if _, err := r.End(t.Context(), Ending{ID: last.ID, Actor: "bo", Restore: restore}); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Hour)
		if active := r.Active(); len(active) != 1 || !active[0].ExpiresAt.IsZero() || r.Ended()[active[0].ID] {
			t.Errorf("the standing one has not returned: %+v", active)
		}
	})
}

func TestASecondTryReplacesWhatTheFirstDid(t *testing.T) {
	r := start(t)
	standing := create(t, r, "pin", "a", 0)
	for range 2 {
		made, err := r.Create(t.Context(), "bo", apiv1.InterventionRequest{Kind: "pin", Target: "a", ForSeconds: 300})
		if err != nil || !slices.Equal(idsOf(made.Replaces), []string{standing.ID}) {
			t.Errorf("it replaces %+v: %v", made.Replaces, err)
		}
	}
}

func TestAnUndoEndsWhatAnAdoptedInterventionHadReplaced(t *testing.T) {
	there, here := start(t), start(t)
	first, second := create(t, there, "pin", "a", 0), create(t, there, "pin", "a", 0)
	err := errors.Join(here.Adopt(t.Context(), second), here.Adopt(t.Context(), first))
	if _, undoErr := here.Undo(t.Context(), "bo", second.ID); err != nil || undoErr != nil {
		t.Fatal(err, undoErr)
	}
	if err := here.Adopt(t.Context(), first); !errors.Is(err, ErrEnded) {
		t.Errorf("adopting the first again: %v", err)
	}
}
