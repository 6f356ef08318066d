"""What `dg scaffold defs` writes: a batch that runs as it stands, and three rows to run it on."""

import re

import dagster as dg

SAMPLE = """ticket_id,text
1,I was charged twice this month
2,The app crashes when I upload a photo
3,How do I change my email address?
"""


class LLMBatchScaffolder(dg.Scaffolder):
    def scaffold(self, request: dg.ScaffoldRequest) -> None:
        folder = request.target_path.parent if request.append else request.target_path
        attributes = {
            "name": re.sub(r"\W", "_", folder.name),
            "source_file": "tickets.csv",
            "key": "ticket_id",
            "prompt": "Classify this support ticket: {text}",
            "model": "gpt-4o-mini",
            "max_output_tokens": 200,
            "max_cost_usd": 1,
            "output": {
                "category": {"enum": ["billing", "bug", "account", "other"]},
                "urgency": {"type": "integer", "minimum": 1, "maximum": 5, "description": "5 cannot wait"},
            },
            "commit": {"max_failure_rate": 0.02},
            "provider": {"type": "openai", "api_key_env": "OPENAI_API_KEY"},
        }
        dg.scaffold_component(request, attributes)
        if request.scaffold_format == "yaml" and not (folder / "tickets.csv").exists():
            (folder / "tickets.csv").write_text(SAMPLE)
