def test_an_audit_spends_only_when_told_to_and_has_a_page(world):
    world.skill("<idle>")
    world.case()
    assert {row["advice"] for row in world.json("skills", "audit", code=0)["skills"]} == {"fix", "unknown"}
    assert not world.state.exists()
    world.agent()

    audit = world.json("skills", "audit", "--measure", "--html", "audit.html", code=0)

    assert {row["skill"]: row["advice"] for row in audit["skills"]} == {"<idle>": "fix", "guide": "keep"}
    assert audit["cost_usd"] == 0.1
    page = (world.repo / "audit.html").read_text()
    assert "&lt;idle&gt;" in page and "it helps on jsonl: +1.00" in page and "To retire: none." in page
