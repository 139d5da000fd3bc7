"""A support agent with a hook, an approval, a budget and a trace. It runs with no key.

Then run `runspan show .runspan/traces.jsonl`. For a real model, replace `llm` with
`runspan.LLMClient("openai")`.
"""

import runspan
from runspan import Agent, ApprovalDecision, ApprovalRequest, Hook, HookDecision, RunLimits
from runspan.testing import ScriptedLLM


def find_order(order_id: str) -> dict:
    """Look up an order.

    Args:
        order_id: As printed on the receipt.
    """
    return {"order_id": order_id, "paid": 40, "status": "lost in transit"}


@runspan.tool(requires_confirmation=True)
def refund(order_id: str, dollars: float) -> str:
    """Send a customer's money back."""
    return f"Refunded ${dollars:.2f} for {order_id}"


class RefundCeiling(Hook):
    def before_tool(self, name, parameters):
        if name == "refund" and parameters["dollars"] > 100:
            return HookDecision.block("refunds over $100 need a manager")
        return None


def review(request: ApprovalRequest) -> ApprovalDecision:
    paid = find_order(request.arguments["order_id"])["paid"]
    if request.arguments["dollars"] <= paid:
        return ApprovalDecision.approve(reviewer_id="billing")
    capped = request.arguments | {"dollars": paid}
    return ApprovalDecision.edit(capped, "no more than was paid", reviewer_id="billing")


llm = ScriptedLLM(
    [
        ScriptedLLM.tool_call("find_order", {"order_id": "A17"}),
        ScriptedLLM.tool_call("refund", {"order_id": "A17", "dollars": 400}),
        ScriptedLLM.tool_call("refund", {"order_id": "A17", "dollars": 50}),
        "Your parcel was lost, so I have refunded $40.",
    ],
    model="gpt-6-luna",
    usage={"prompt_tokens": 100, "completion_tokens": 20},
)
agent = Agent(
    "support",
    llm,
    tools=[find_order, refund],
    system_prompt="You help customers with their orders.",
    hooks=[RefundCeiling()],
    reviewer=review,
    limits=RunLimits(max_llm_calls=10, max_cost_usd=0.05),
)

result = agent.run("Order A17 never came.", trace=True, result_format="object")
result.run.feedback(rating=1, label="resolved")

print(result.content)
for event in agent.export_trace():
    data = event["data"]
    note = data.get("reason") or data.get("output") or data.get("name") or data.get("model")
    print(f"  {event['type']:<18} {note or ''}".rstrip())
summary = agent.summarize_trace()
print(f"{summary.usage['total_tokens']} tokens, ${summary.estimated_cost_usd:.6f}")
print("Saved to", agent.export_trace_to(runspan.JsonlTraceExporter(".runspan/traces.jsonl")))
