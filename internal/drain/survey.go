package drain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/userdata-scrubber/userdata-scrubber/internal/cluster"
)

// fewNodes is up to how many nodes a list for each is cheaper than one of all pods.
const fewNodes = 20

// Survey returns a forecast for each of the nodes. It holds one page of pods at a time.
func Survey(ctx context.Context, target *cluster.Client, nodes []string) (map[string]Forecast, error) {
	all := budgets{}
	err := cluster.Pages(metav1.ListOptions{}, func(options metav1.ListOptions) (*policyv1.PodDisruptionBudgetList, error) {
		return target.Policy.PodDisruptionBudgets("").List(ctx, options)
	}, func(page *policyv1.PodDisruptionBudgetList) {
		for i := range page.Items {
			all.add(&page.Items[i])
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list disruption budgets: %w", err)
	}
	forecasts := make(map[string]Forecast, len(nodes))
	var selectors []fields.Selector
	for _, node := range nodes {
		forecasts[node] = Forecast{}
		selectors = append(selectors, onNode(node))
	}
	if len(nodes) > fewNodes {
		selectors = []fields.Selector{fields.Everything()}
	}
	for _, selector := range selectors {
		err := eachPod(ctx, target, selector, func(pod *corev1.Pod) {
			if forecast, wanted := forecasts[pod.Spec.NodeName]; wanted {
				forecast.add(pod, all)
				forecasts[pod.Spec.NodeName] = forecast
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return forecasts, nil
}

func onNode(node string) fields.Selector { return fields.OneTermEqualSelector("spec.nodeName", node) }

func eachPod(ctx context.Context, target *cluster.Client, selector fields.Selector, visit func(*corev1.Pod)) error {
	err := cluster.Pages(metav1.ListOptions{FieldSelector: selector.String()}, func(options metav1.ListOptions) (*corev1.PodList, error) {
		return target.Core.Pods("").List(ctx, options)
	}, func(page *corev1.PodList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	return nil
}
